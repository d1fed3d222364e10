# @package _global_
# A linear probe on a frozen DINOv2-small, for your own photos in a folder for each class. Add
# data.holdout=0.2 if they have no val/ beside train/.
#   expframe experiment=photos_dinov2 dataset.root=DIR
defaults:
  - override /dataset: image_folder
  - override /model: hf_classifier
  - override /transforms: hub_plain
  - override /optimizer: tuned/probe
  - override /finetune: probe

model:
  name: facebook/dinov2-small
train:
  epochs: 20
  batch_size: 16
eval:
  at_start: false
