# @package _global_
# Any classifier or backbone of transformers.
defaults:
  - override /task: classification
  - override /transforms: hub_photos
  - override /optimizer: adamw
  - override /schedule: one_cycle
  - override /finetune: full

model:
  _target_: expframe.tasks.classification.hub.HubClassifier
  name: facebook/dinov2-small  # OWNER/MODEL[@REVISION] on the Hugging Face hub, or a folder
  pretrained: true  # whether to download published weights and start from them
  aliases: {}  # published names for the data's classes, such as +model.aliases.plane=airliner
train:
  batch_size: 32
