# @package _global_
# A shallow SGM on warps of a hundred photos, in minutes on two cores. It also serves
# model=superglue and model=lightglue. docs/measurements.md has the scores and times.
#   expframe experiment=sgm_quick dataset.root=DIR
defaults:
  - override /dataset: homographies
  - override /model: sgm

model:
  width: 128
  layers: 3
  reseed_before: [2]
  seeds: 96
dataset:
  size: [320, 480]
  keypoints: 384
  views: 8
  difficulty: 0.5
train:
  epochs: 3
log:
  pictures: 2
