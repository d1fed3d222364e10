# @package _global_
# Any classifier of timm.
defaults:
  - override /task: classification
  - override /transforms: photos
  - override /optimizer: adamw
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.classification.models.timm_model
  name: resnet18  # the model's name in timm, optionally with the tag of its weights
  pretrained: false  # whether to download published weights and start from them
  options: {}  # more arguments for timm.create_model, such as +model.options.drop_path_rate=0.1
train:
  batch_size: 64
  channels_last: true
