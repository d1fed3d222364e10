# @package _global_
defaults:
  - override /task: depth
  - override /transforms: depth_flipped
  - override /optimizer: adamw
  - override /schedule: one_cycle
  - override /finetune: probe

model:
  _target_: expframe.tasks.depth.light.LightDepth
  encoder: transformers:facebook/dinov2-small  # or any of timm's
  pretrained: true
  options: {}  # for timm.create_model, or for the config of transformers
  width: 64
  dropout: 0.1
  start_depth: 3.0  # in metres
train:
  epochs: 20
  batch_size: 8
