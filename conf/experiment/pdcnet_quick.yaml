# @package _global_
# A narrow PDC-Net on a frozen ResNet-18, on warps of a hundred photos, in minutes on two cores.
# docs/measurements.md has its scores and time.
#   expframe experiment=pdcnet_quick dataset.root=DIR
defaults:
  - override /dataset: warps
  - override /model: pdcnet
  - override /optimizer: tuned/dense_quick

model:
  backbone: resnet18.a1_in1k
  low_size: 128
  max_side: 384
  width: 0.375
  train_size: 128
  min_variance: 0.125  # most errors are under a pixel here, and a variance of 1 cannot rank those
dataset:
  size: 128
  kinds: [homography]
  pairs_per_photo: 8
train:
  epochs: 6
eval:
  at_start: false
  every_epochs: 3
log:
  pictures: 4
