# @package _global_
# A narrow GLU-Net on a frozen ResNet-18, on warps of a hundred photos, in minutes on two cores.
# docs/measurements.md has its scores and time.
#   expframe experiment=glunet_quick dataset.root=DIR
defaults:
  - override /dataset: warps
  - override /model: glunet
  - override /optimizer: tuned/dense_quick

model:
  backbone: resnet18.a1_in1k
  low_size: 128
  max_side: 384
  width: 0.375
dataset:
  size: 128
  kinds: [homography]
  pairs_per_photo: 8
train:
  epochs: 4
eval:
  at_start: false
  every_epochs: 2
log:
  pictures: 4
