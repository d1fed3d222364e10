# @package _global_
# A matcher in the style of SuperGlue, to be trained from scratch.
defaults:
  - override /task: sparse_matching
  - override /transforms: none
  - override /optimizer: adam
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.sparse_matching.superglue.SuperGlue
  descriptor_size: 128  # values in a descriptor, which task.features decides
  width: 128  # channels of each keypoint's features
  layers: 9  # how many rounds of attention
  heads: 4  # how many heads the attention has
  use_scores: true  # whether it reads the detector's scores beside the positions
  sinkhorn: balanced  # Sinkhorn's variant: balanced, or sgmnet for the weights of SGMNet's authors
  sinkhorn_iterations: 24  # Sinkhorn's iterations for the final matches
  min_confidence: 0.2  # matches that are less likely are dropped
  descriptor_start: true  # start by matching descriptors; not in the paper, and lets a short training work
loss:
  final:
    _target_: expframe.tasks.sparse_matching.losses.Assignment
    weight: 1.0  # multiplies the term; 0 switches it off
    of: final  # which assignment it judges: final, or the earlier ones that gave new seeds
train:
  epochs: 10
  batch_size: 4
  clip_norm: 5.0
