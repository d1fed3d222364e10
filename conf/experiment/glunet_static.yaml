# @package _global_
# GLU-Net's static training (Truong et al., CVPR 2020), on a folder of some 40,000 photos.
# It is meant for GPUs, and has not been run at full size.
#   expframe experiment=glunet_static dataset.root=DIR
defaults:
  - override /dataset: warps
  - override /model: glunet
  - override /transforms: flow_glunet
  - override /optimizer: tuned/glunet
  - override /schedule: tuned/glunet

model:
  matching_start: false
dataset:
  kinds: [homography, homography, tps, affine]
  frame: 1.44  # 750 pixels are warped, and the middle 520 kept
  fixed: true
train:
  epochs: 100
  batch_size: 16
  decay_biases_and_norms: true
bad_steps:
  skip: true
