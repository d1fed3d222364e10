# @package _global_
# A small network on generated scenes, with no download.
#   expframe experiment=demo_depth
defaults:
  - override /dataset: shape_depth
  - override /model: tuned/demo_depth
  - override /transforms: depth_resized

transforms:
  size: 64
optimizer:
  lr: 1.0e-2
train:
  epochs: 3
  batch_size: 16
