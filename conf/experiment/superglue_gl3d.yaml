# @package _global_
# The SuperGlue-style matcher as Chen et al. (ICCV 2021) train it on GL3D. It is meant for GPUs, and has not
# been run at full size.
#   expframe experiment=superglue_gl3d dataset.root=DIR/dataset
defaults:
  - override /dataset: offline_pairs
  - override /model: superglue
  - override /transforms: warped_positions
  - override /optimizer: tuned/gl3d
  - override /schedule: tuned/gl3d

model:
  descriptor_start: false
  sinkhorn_iterations: 100
task:
  keypoints: 2000
  contrast_threshold: 1.0e-5
train:
  epochs: null
  max_steps: 900000
  batch_size: 16
  clip_norm: null
  monitor: recall
bad_steps:
  spike_factor: 7
eval:
  every_epochs: null
  every_steps: 20000
checkpoint:
  every_steps: 1000
log:
  every_steps: 100
