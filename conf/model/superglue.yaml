# @package _global_
defaults:
  - override /task: sparse_matching
  - override /transforms: none
  - override /optimizer: adam
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.sparse_matching.superglue.SuperGlue
  descriptor_size: 128
  width: 128
  layers: 9
  heads: 4
  use_scores: true  # the detector's, beside the positions
  sinkhorn: balanced  # or sgmnet, for its authors' weights
  sinkhorn_iterations: 24
  min_confidence: 0.2
  descriptor_start: true  # not in the paper: the untrained network matches by descriptors
loss:
  final:
    _target_: expframe.tasks.sparse_matching.losses.Assignment
    weight: 1.0
    of: final
train:
  epochs: 10
  batch_size: 4
  clip_norm: 5.0
