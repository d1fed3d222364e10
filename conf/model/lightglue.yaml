# @package _global_
# LightGlue, to be trained from scratch.
defaults:
  - override /task: sparse_matching
  - override /transforms: none
  - override /optimizer: adam
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.sparse_matching.lightglue.LightGlue
  descriptor_size: 128  # values in a descriptor, which task.features decides
  width: 256  # channels of each keypoint's features
  layers: 9  # how many rounds of attention
  heads: 4  # how many heads the attention has
  use_scale_and_orientation: false  # whether it reads the keypoints' scales and orientations too
  min_confidence: 0.1  # matches that are less likely are dropped
  stop_share: 0.95  # a pair stops once this share of its keypoints is confident; 1: never
  descriptor_start: true  # start by matching descriptors; not in the paper, and lets a short training work
loss:
  assignment:
    _target_: expframe.tasks.sparse_matching.losses.EveryLayer
    weight: 1.0  # multiplies the term; 0 switches it off
  confidence:
    _target_: expframe.tasks.sparse_matching.losses.Confidence
    weight: 1.0  # multiplies the term; 0 switches it off
train:
  epochs: 10
  batch_size: 4
  clip_norm: 5.0
