# @package _global_
# The default run: a small ResNet-9 on generated shapes, with no download.
#   expframe
defaults:
  - override /dataset: shapes
  - override /model: resnet9

model:
  width: 8
train:
  epochs: 6
