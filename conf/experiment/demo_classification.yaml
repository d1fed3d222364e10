# @package _global_
# The default run: a small ResNet-9 on generated shapes, with no download.
#   expframe
defaults:
  - override /dataset: shapes
  - override /model: resnet9

model:
  width: 8
# Few, long epochs: the first must learn enough for benchmark=epoch_accuracy to tell good from bad.
train:
  epochs: 3
  batch_size: 32
