# @package _global_
# A small, fast ResNet for tiny images.
defaults:
  - override /task: classification
  - override /optimizer: tuned/resnet9
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.classification.models.ResNet9
  width: 32  # channels of the first layer; the last has eight times as many
  dropout: 0.0  # the share of features that training drops at random
train:
  epochs: 20
  batch_size: 64
  channels_last: true
