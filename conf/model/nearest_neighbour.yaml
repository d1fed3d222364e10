# @package _global_
defaults:
  - override /task: sparse_matching
  - override /transforms: none

model:
  _target_: expframe.tasks.sparse_matching.nearest_neighbour.NearestNeighbour
  ratio: 0.8  # null: no ratio test
  mutual: true
train:
  epochs: 0
  batch_size: 1
