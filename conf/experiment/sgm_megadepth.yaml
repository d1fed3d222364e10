# @package _global_
# SGM with the settings of sgm_gl3d, on posed images and with no files made beforehand. It is meant
# for GPUs, and has not been run at full size.
#   expframe experiment=sgm_megadepth dataset.root=DIR
defaults:
  - override /dataset: megadepth
  - override /model: sgm
  - override /sampler: per_group
  - override /transforms: warped_positions
  - override /optimizer: tuned/gl3d
  - override /schedule: tuned/gl3d

model:
  descriptor_start: false
  sinkhorn_iterations: 100
  attention_radii: null
  reseed_iterations: 10
  detach_steps: 140000
task:
  keypoints: 1000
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
