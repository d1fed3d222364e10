# @package _global_
# A few hundred frames of NYU Depth v2 with a pretrained encoder, in minutes on two cores.
# docs/measurements.md has its score and time.
#   expframe experiment=nyu_quick dataset.root=DIR
defaults:
  - override /dataset: depth_pairs
  - override /model: tuned/nyu_quick
  - override /optimizer: tuned/nyu_quick

dataset:
  scale: by_type  # whole numbers are millimetres
transforms:
  size: [160, 224]
task:
  png_scale: 1000
train:
  epochs: 24
  ema: 0.98
eval:
  at_start: false
  every_epochs: 8
checkpoint:
  every_epochs: 4
