# @package _global_
# A shallow LightGlue on ALIKED's keypoints, from warps of a hundred photos, in minutes on two
# cores. docs/measurements.md has the scores and the time.
#   expframe experiment=lightglue_aliked_quick dataset.root=DIR
defaults:
  - override /dataset: homographies
  - override /model: lightglue

task:
  features: aliked
model:
  width: 128
  layers: 3
dataset:
  size: [320, 480]
  keypoints: 512
  views: 6
train:
  epochs: 3
log:
  pictures: 2
