# @package _global_
defaults:
  - override /transforms: flow

task:
  name: dense_matching
loss:
  multi_scale:
    _target_: expframe.tasks.dense_matching.losses.MultiScale
    weight: 1.0
    level_weights: [0.32, 0.08, 0.02, 0.01]  # from the coarsest
    upsample: false  # true for sparse flow
