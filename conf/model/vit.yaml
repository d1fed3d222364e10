# @package _global_
defaults:
  - override /task: classification
  - override /optimizer: adamw
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.classification.vit.ViT
  patch_size: 4
  width: 192
  depth: 6
  heads: 4
  mlp_ratio: 4
  dropout: 0.0
train:
  batch_size: 64
  clip_norm: 1.0
