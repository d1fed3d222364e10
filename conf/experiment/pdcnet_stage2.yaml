# @package _global_
# The second stage of PDC-Net (Truong et al., CVPR 2021) without GOCor: MegaDepth, mixed evenly with
# the first stage's warps. It is meant for GPUs, and has not been run at full size.
#   expframe experiment=pdcnet_stage2 dataset.root=DIR data.mix.warps.root=PHOTOS init.weights=RUN
defaults:
  - /dataset@data.mix.warps: warps
  - override /dataset: megadepth
  - override /model: pdcnet
  - override /transforms: flow_resized
  - override /optimizer: tuned/pdcnet_stage2
  - override /schedule: tuned/pdcnet_stage2

model:
  matching_start: false
dataset:
  overlap: [0.3, 1.0]
data:
  mix:
    warps:
      kinds: [homography, homography, tps, affine]
      frame: 1.44
      fixed: true
      objects: 0.8
      perturb: true
transforms:
  size: 520
parameter_groups:
  backbone:
    frozen: false
    lr_factor: 0.2
loss:
  multi_scale:
    level_weights: [0.08, 0.08, 0.02, 0.02]
    upsample: true
train:
  epochs: null
  max_steps: 300000  # the paper's 100 epochs of 30,000 pairs
  batch_size: 10
  decay_biases_and_norms: true
eval:
  every_epochs: null
  every_steps: 3000
bad_steps:
  skip: true
