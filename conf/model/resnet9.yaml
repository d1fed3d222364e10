# @package _global_
defaults:
  - override /task: classification
  - override /optimizer: tuned/resnet9
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.classification.models.ResNet9
  width: 32
  dropout: 0.0
train:
  epochs: 20
  batch_size: 64
  channels_last: true
