# @package _global_
# ResNet-9 on the whole of CIFAR-10, meant for a GPU. It has not been run at full size.
#   expframe experiment=cifar10 dataset.root=DIR dataset.download=true
defaults:
  - override /dataset: cifar10
  - override /model: resnet9
  - override /optimizer: tuned/cifar10

model:
  width: 64
loss:
  cross_entropy:
    label_smoothing: 0.1
train:
  epochs: 30
  batch_size: 512
