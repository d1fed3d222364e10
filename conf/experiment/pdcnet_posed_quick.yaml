# @package _global_
# Goes on from a run of pdcnet_quick on a few dozen frames of a Kinect, in minutes on two cores.
# docs/measurements.md has its scores.
#   expframe experiment=pdcnet_posed_quick dataset.root=DIR init.weights=RUN
defaults:
  - override /dataset: rgbd
  - override /model: pdcnet
  - override /transforms: flow_resized

model:
  backbone: resnet18.a1_in1k
  pretrained: false  # the weights come from the run
  low_size: 128
  max_side: 384
  width: 0.375
  train_size: 128
  min_variance: 0.125
task:
  pixel_tolerance: 10.0
  epipolar_tolerance: 0.017
dataset:
  val_frames: 15
  color_intrinsics: [525, 525, 320, 240]  # a Kinect's colour has a wider lens than its depth
  overlap: [0.4, 0.6, 0.8]
  pairs_per_view: 4
transforms:
  size: [288, 384]
loss:
  multi_scale:
    upsample: true
train:
  epochs: 3
  batch_size: 4
eval:
  every_epochs: 3
log:
  pictures: 2
