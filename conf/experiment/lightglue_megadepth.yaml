# @package _global_
# The second stage of LightGlue (Lindenberger et al., ICCV 2023), on SIFT. It is meant for GPUs, and
# has not been run at full size.
#   expframe experiment=lightglue_megadepth dataset.root=DIR init.weights=FIRST_STAGE
defaults:
  - override /dataset: megadepth
  - override /model: lightglue
  - override /sampler: per_group
  - override /transforms: longer_side
  - override /optimizer: tuned/gl3d
  - override /schedule: tuned/lightglue

model:
  descriptor_start: false
train:
  epochs: 50
  batch_size: 32
  clip_norm: null
