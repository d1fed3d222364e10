# @package _global_
# A small depth head on a frozen foundation model.
defaults:
  - override /task: depth
  - override /transforms: depth_flipped
  - override /optimizer: adamw
  - override /schedule: one_cycle
  - override /finetune: probe

model:
  _target_: expframe.tasks.depth.light.LightDepth
  encoder: transformers:facebook/dinov2-small  # the backbone: any of timm's, or transformers:OWNER/MODEL
  pretrained: true  # whether to download published weights and start from them
  options: {}  # more arguments for timm.create_model, or for the config of transformers
  width: 64  # channels of the decoder
  dropout: 0.1  # the share of features that training drops at random
  start_depth: 3.0  # metres near which the untrained network's logarithmic output lies
train:
  epochs: 20
  batch_size: 8
