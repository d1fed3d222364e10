# @package _global_
# Texas Instruments' KITTI recipe, for which they report a relative error of 7.05% when it starts
# from their Cityscapes segmentation weights. It is meant for GPUs, and has not been run at full size.
#   expframe experiment=kitti_depth dataset.root=DIR
defaults:
  - override /dataset: kitti_depth
  - override /model: deeplabv3lite_mobilenetv2
  - override /transforms: depth_kitti
  - override /optimizer: tuned/kitti_depth
  - override /schedule: tuned/kitti_depth
  - override /quantize: tuned/kitti_depth

model:
  output: linear
  options:
    pretrained_cfg_overlay:  # (x - 128) / 64
      mean: [0.50196, 0.50196, 0.50196]
      std: [0.25098, 0.25098, 0.25098]
dataset:
  cameras: [image_02]
task:
  size: [374, 1242]
  colormap: rainbow
loss:
  silog: {weight: 0.0}
  relative: {weight: 0.0}
  smooth_l1: {weight: 0.125}
  scale: {weight: 0.125}
  error_variance: {weight: 4.0}
train:
  epochs: 250
  epoch_fraction: 0.125
  batch_size: 32
  decay_biases_and_norms: true
  monitor: rel_error_percent
log:
  pictures: 5
