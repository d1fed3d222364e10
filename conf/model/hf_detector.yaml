# @package _global_
defaults:
  - override /task: detection
  - override /transforms: hub
  - override /optimizer: tuned/hub
  - override /schedule: one_cycle
  - override /finetune: full

model:
  _target_: expframe.tasks.detection.hub.HubDetector
  name: ustc-community/dfine-small-coco  # OWNER/MODEL[@REVISION] on the Hugging Face hub, or a folder
  pretrained: true
  aliases: {}  # published names for the data's classes, such as +model.aliases.sofa=couch
  min_score: 0.0
loss:
  detector:
    _target_: expframe.tasks.detection.losses.OwnLosses
    weight: 1.0
train:
  epochs: 12
  batch_size: 4
  clip_norm: 0.1
