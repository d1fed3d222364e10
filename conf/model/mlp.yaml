# @package _global_
defaults:
  - override /task: classification
  - override /optimizer: adamw

model:
  _target_: expframe.tasks.classification.models.MLP
  hidden: [256, 256]
  dropout: 0.0
