# @package _global_
defaults:
  - override /task: sparse_matching
  - override /transforms: none

model:
  _target_: expframe.tasks.sparse_matching.loftr.Loftr
  variant: outdoor  # or indoor, indoor_new
  pretrained: true
  min_confidence: 0.2
task:
  features: none
train:
  epochs: 0
  batch_size: 1
