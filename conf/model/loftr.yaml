# @package _global_
# kornia's LoFTR, which needs no keypoints and does not train.
defaults:
  - override /task: sparse_matching
  - override /transforms: none

model:
  _target_: expframe.tasks.sparse_matching.loftr.Loftr
  variant: outdoor  # which published weights: outdoor, indoor or indoor_new
  pretrained: true  # whether to download published weights and start from them
  min_confidence: 0.2  # matches that are less likely are dropped
task:
  features: none
train:
  epochs: 0
  batch_size: 1
