# @package _global_
# A small GLU-Net on generated scenes, with no download.
#   expframe experiment=demo_dense
defaults:
  - override /dataset: shape_flow
  - override /model: glunet
  - override /optimizer: tuned/demo_dense

model:
  backbone: resnet10t
  pretrained: false
  options: {channels: [16, 32, 32, 32], stem_width: 16, zero_init_last: false}
  freeze_backbone_norms: false
  low_size: 64
  width: 0.2
parameter_groups:
  backbone:
    match: backbone
    frozen: false
train:
  epochs: 3
log:
  pictures: 4
