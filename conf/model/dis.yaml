# @package _global_
# OpenCV's dense inverse search, which does not train.
defaults:
  - override /task: dense_matching
  - override /transforms: none

model:
  _target_: expframe.tasks.dense_matching.dis.Dis
  preset: medium  # OpenCV's trade of accuracy for speed: medium, fast or ultrafast
train:
  epochs: 0
  batch_size: 1
