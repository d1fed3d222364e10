# @package _global_
# A pretrained ResNet-18 on a subset of CIFAR-10: the head alone, then the trunk at a tenth of the
# rate. docs/measurements.md has its score and time.
#   expframe experiment=cifar10_finetune dataset.root=DIR
defaults:
  - override /dataset: cifar10
  - override /model: timm
  - override /optimizer: tuned/finetune

model:
  name: resnet18.a1_in1k
  pretrained: true
transforms:
  size: 96
parameter_groups:
  trunk:
    match: "*"
    exclude: fc
    frozen_epochs: 1
    lr_factor: 0.1
train:
  epochs: 5
