# @package _global_
# A feature pyramid with atrous pooling, on a pretrained ResNet-50.
defaults:
  - override /task: depth
  - override /transforms: depth
  - override /optimizer: adamw
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.depth.models.FpnAspp
  encoder: resnet50  # the backbone: any of timm's, or transformers:OWNER/MODEL
  pretrained: true  # whether to download published weights and start from them
  options: {}  # more arguments for timm.create_model, such as +model.options.drop_path_rate=0.1
  width: 256  # channels of the decoder
  dilations: [6, 12, 18]  # the dilation of each branch of the atrous pooling
  dropout: 0.2  # the share of features that training drops at random
  output: log  # log: the head gives the logarithm of depth; linear: it gives metres
  max_depth: 128  # predictions are clamped to so many metres
  start_depth: 3.0  # metres near which the untrained network's logarithmic output lies
train:
  epochs: 20
  batch_size: 8
  channels_last: true
