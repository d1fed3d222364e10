# @package _global_
defaults:
  - override /task: dense_matching
  - override /transforms: none

model:
  _target_: expframe.tasks.dense_matching.dis.Dis
  preset: medium  # or fast, ultrafast
train:
  epochs: 0
  batch_size: 1
