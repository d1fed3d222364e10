# @package _global_
# A small SGM on generated scenes, with no download.
#   expframe experiment=demo_sparse
defaults:
  - override /dataset: shape_pairs
  - override /model: sgm
  - override /optimizer: tuned/demo_sparse

model:
  width: 64
  layers: 2
  reseed_before: [1]
  seeds: 24
  eval_seeds: 24
train:
  epochs: 3
  batch_size: 8
log:
  pictures: 2
