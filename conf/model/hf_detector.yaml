# @package _global_
# A detector of transformers, such as DETR or D-FINE.
defaults:
  - override /task: detection
  - override /transforms: hub
  - override /optimizer: tuned/hub
  - override /schedule: one_cycle
  - override /finetune: full

model:
  _target_: expframe.tasks.detection.hub.HubDetector
  name: ustc-community/dfine-small-coco  # OWNER/MODEL[@REVISION] on the Hugging Face hub, or a folder
  pretrained: true  # whether to download published weights and start from them
  aliases: {}  # published names for the data's classes, such as +model.aliases.sofa=couch
  min_score: 0.0  # detections that score less are dropped
loss:
  detector:
    _target_: expframe.tasks.detection.losses.OwnLosses
    weight: 1.0  # multiplies the term; 0 switches it off
train:
  epochs: 12
  batch_size: 4
  clip_norm: 0.1
