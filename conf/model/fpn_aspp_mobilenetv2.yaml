# @package _global_
defaults:
  - override /task: depth
  - override /transforms: depth
  - override /optimizer: adamw
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.depth.models.FpnAspp
  encoder: mobilenetv2_100  # any of timm's
  pretrained: false
  options: {}  # for timm.create_model
  width: 256
  dilations: [6, 12, 18]
  dropout: 0.2
  output: log  # or linear: the head gives metres
  max_depth: 128
  start_depth: 3.0  # where a log output begins
train:
  epochs: 20
  batch_size: 8
  channels_last: true
