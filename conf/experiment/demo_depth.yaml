# @package _global_
# A small network on generated scenes, with no download.
#   expframe experiment=demo_depth
defaults:
  - override /dataset: shape_depth
  - override /model: tuned/demo_depth
  - override /transforms: depth_resized
  - override /optimizer: tuned/demo_depth

transforms:
  size: 64
train:
  epochs: 3
  batch_size: 16
