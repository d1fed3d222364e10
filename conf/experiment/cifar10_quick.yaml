# @package _global_
# A narrow ResNet-9 from scratch. On a tenth of CIFAR-10 it takes a few minutes on two cores.
# docs/measurements.md has its score and time.
#   expframe experiment=cifar10_quick dataset.root=DIR
defaults:
  - override /dataset: cifar10
  - override /model: resnet9

model:
  width: 16
loss:
  cross_entropy:
    label_smoothing: 0.1
train:
  epochs: 34
