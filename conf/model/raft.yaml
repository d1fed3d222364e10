# @package _global_
defaults:
  - override /task: dense_matching
  - override /transforms: flow
  - override /optimizer: tuned/raft
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.dense_matching.raft.Raft
  size: large  # or small
  pretrained: true
  weights: C_T_V2  # torchvision's name. These have seen neither Sintel nor KITTI.
  iterations: 12
  eval_iterations: 32
  max_side: 1280  # inference shrinks larger images to this; null: never
loss:
  multi_scale: null
  iterations:
    _target_: expframe.tasks.dense_matching.losses.Iterations
    weight: 1.0
    decay: 0.8
    max_flow: 400
train:
  epochs: 20
  batch_size: 6
  clip_norm: 1.0
