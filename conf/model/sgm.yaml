# @package _global_
defaults:
  - override /task: sparse_matching
  - override /transforms: none
  - override /optimizer: adam
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.sparse_matching.sgm.Sgm
  descriptor_size: 128
  width: 128
  layers: 9
  heads: 4
  use_scores: false  # the detector's, beside the positions
  reseed_before: [6]  # layers, counted from 0
  seeds: 128
  eval_seeds: 256
  seed_radius: 0.01
  min_ratio: 1.0  # of a first seed's second nearest distance to its nearest
  eval_min_ratio: 1.11
  min_reseed_confidence: 0.1
  detach_steps: 0  # until this step, no gradient passes a reseeding
  reseed_iterations: 8
  sinkhorn: balanced  # or sgmnet, for its authors' weights
  sinkhorn_iterations: 24
  min_confidence: 0.2
  # These two add no parameter. They are not in the paper, and let a short training work.
  descriptor_start: true
  attention_radii: [0.5, 1.0, 2.0, 4.0]  # one a head, in spacings of the seeds; null: none
loss:
  final:
    _target_: expframe.tasks.sparse_matching.losses.Assignment
    weight: 1.0
    of: final
  reseeding:
    _target_: expframe.tasks.sparse_matching.losses.Assignment
    weight: 1.0
    of: earlier
  seeds:
    _target_: expframe.tasks.sparse_matching.losses.SeedInliers
    weight: 1.95
train:
  epochs: 10
  batch_size: 4
  clip_norm: 5.0
