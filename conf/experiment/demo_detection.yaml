# @package _global_
# A small SSD on generated shapes, with no download.
#   expframe experiment=demo_detection
defaults:
  - override /dataset: shape_boxes
  - override /model: ssd
  - override /transforms: boxes_flipped
  - override /optimizer: tuned/demo_detection

model:
  backbone: resnet10t
  pretrained: false
  options: {channels: [16, 32, 64, 64], stem_width: 16, zero_init_last: false}
  strides: [8, 16]
  extra_levels: 0
  pyramid_width: 48
  box_scale: 2.0
transforms:
  size: 64
dataset:
  train_samples: 2048
train:
  epochs: 3
  batch_size: 16
