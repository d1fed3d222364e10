# @package _global_
# The seeded graph matcher, to be trained from scratch.
defaults:
  - override /task: sparse_matching
  - override /transforms: none
  - override /optimizer: adam
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.sparse_matching.sgm.Sgm
  descriptor_size: 128  # values in a descriptor, which task.features decides
  width: 128  # channels of each keypoint's features
  layers: 9  # how many rounds of attention
  heads: 4  # how many heads the attention has
  use_scores: false  # whether it reads the detector's scores beside the positions
  reseed_before: [6]  # the layers, counted from 0, before which new seeds are chosen
  seeds: 128  # the most seeds (likely matches that carry the messages) in training
  eval_seeds: 256  # the most seeds in evaluation
  seed_radius: 0.01  # a seed suppresses weaker ones within this share of the keypoints' mean distance
  min_ratio: 1.0  # in training, the least ratio of a first seed's second nearest distance to its nearest
  eval_min_ratio: 1.11  # the same ratio in evaluation
  min_reseed_confidence: 0.1  # the least probability of a match that becomes a new seed
  detach_steps: 0  # until this step, no gradient passes a reseeding
  reseed_iterations: 8  # Sinkhorn's iterations when new seeds are chosen
  sinkhorn: balanced  # Sinkhorn's variant: balanced, or sgmnet for the weights of SGMNet's authors
  sinkhorn_iterations: 24  # Sinkhorn's iterations for the final matches
  min_confidence: 0.2  # matches that are less likely are dropped
  descriptor_start: true  # start by matching descriptors; not in the paper, and lets a short training work
  attention_radii: [0.5, 1.0, 2.0, 4.0]  # each head's reach in spacings of the seeds; not in the paper; null: no limit
loss:
  final:
    _target_: expframe.tasks.sparse_matching.losses.Assignment
    weight: 1.0  # multiplies the term; 0 switches it off
    of: final  # which assignment it judges: final, or the earlier ones that gave new seeds
  reseeding:
    _target_: expframe.tasks.sparse_matching.losses.Assignment
    weight: 1.0  # multiplies the term; 0 switches it off
    of: earlier  # which assignment it judges: final, or the earlier ones that gave new seeds
  seeds:
    _target_: expframe.tasks.sparse_matching.losses.SeedInliers
    weight: 1.95  # multiplies the term; 0 switches it off
train:
  epochs: 10
  batch_size: 4
  clip_norm: 5.0
