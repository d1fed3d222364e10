# @package _global_
# The first stage of PDC-Net (Truong et al., CVPR 2021) without GOCor, on a folder of some 40,000 photos.
# It is meant for GPUs, and has not been run at full size.
#   expframe experiment=pdcnet_stage1 dataset.root=DIR
defaults:
  - override /dataset: warps
  - override /model: pdcnet
  - override /transforms: flow_glunet
  - override /optimizer: tuned/glunet
  - override /schedule: tuned/pdcnet

model:
  matching_start: false
dataset:
  kinds: [homography, homography, tps, affine]
  frame: 1.44  # 750 pixels are warped, and the middle 520 kept
  fixed: true
  objects: 0.8
  perturb: true
train:
  epochs: 50
  batch_size: 15
  decay_biases_and_norms: true
bad_steps:
  skip: true
