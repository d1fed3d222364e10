# @package _global_
# DETR with a frozen ResNet-50, on Dat Tran's raccoons. docs/measurements.md has its score and time.
#   expframe experiment=raccoon_detr dataset.root=DIR
defaults:
  - override /dataset: box_csv
  - override /model: hf_detector
  - override /finetune: probe

model:
  name: facebook/detr-resnet-50
transforms:
  size: 320
train:
  epochs: 8
eval:
  at_start: false
  every_epochs: 2
