# @package _global_
defaults:
  - override /task: sparse_matching
  - override /transforms: none
  - override /optimizer: adam
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.sparse_matching.lightglue.LightGlue
  descriptor_size: 128  # SIFT's; the published model takes SuperPoint's 256
  width: 256
  layers: 9
  heads: 4
  use_scale_and_orientation: false  # of the keypoints, beside their positions
  min_confidence: 0.1
  stop_share: 0.95  # 1: every pair passes all layers
  descriptor_start: true  # not in the paper: the untrained network matches by descriptors
loss:
  assignment:
    _target_: expframe.tasks.sparse_matching.losses.EveryLayer
    weight: 1.0
  confidence:
    _target_: expframe.tasks.sparse_matching.losses.Confidence
    weight: 1.0
train:
  epochs: 10
  batch_size: 4
  clip_norm: 5.0
