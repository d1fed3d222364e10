# @package _global_
defaults:
  - override /dataset: cifar10
  - override /model: resnet9

model:
  width: 16
loss:
  cross_entropy:
    label_smoothing: 0.1
train:
  epochs: 50
