# @package _global_
# A small head on a frozen DINOv2-small, for a few hundred frames of NYU Depth v2.
# docs/measurements.md has its score and time.
#   expframe experiment=nyu_dinov2 dataset.root=DIR
defaults:
  - override /dataset: depth_pairs
  - override /model: light_depth
  - override /optimizer: tuned/probe

dataset:
  scale: 1000
data:
  cache_mb: 3000
eval:
  at_start: false
  every_epochs: 5
