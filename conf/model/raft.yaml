# @package _global_
# torchvision's RAFT, with its weights.
defaults:
  - override /task: dense_matching
  - override /transforms: flow
  - override /optimizer: tuned/raft
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.dense_matching.raft.Raft
  size: large  # which of torchvision's two networks: large or small
  pretrained: true  # whether to download published weights and start from them
  weights: C_T_V2  # torchvision's name for the weights; these have seen neither Sintel nor KITTI
  iterations: 12  # how often training refines the flow
  eval_iterations: 32  # how often evaluation refines it
  max_side: 1280  # inference shrinks larger images to this; null: never
loss:
  multi_scale: null
  iterations:
    _target_: expframe.tasks.dense_matching.losses.Iterations
    weight: 1.0  # multiplies the term; 0 switches it off
    decay: 0.8  # each iteration's error counts this much of the next one's
    max_flow: 400  # pixels that move further are left out
train:
  epochs: 20
  batch_size: 6
  clip_norm: 1.0
