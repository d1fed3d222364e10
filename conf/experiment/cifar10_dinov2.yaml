# @package _global_
# A linear probe on a frozen DINOv2-small. docs/measurements.md has its score and time.
#   expframe experiment=cifar10_dinov2 dataset.root=DIR
defaults:
  - override /dataset: cifar10
  - override /model: hf_classifier
  - override /transforms: hub_plain
  - override /optimizer: tuned/probe
  - override /finetune: probe

model:
  name: facebook/dinov2-small
transforms:
  size: [168, 168]
train:
  epochs: 4
eval:
  at_start: false
log:
  pictures: 0
