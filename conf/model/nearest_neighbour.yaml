# @package _global_
# Nearest neighbours with the ratio test, which do not train.
defaults:
  - override /task: sparse_matching
  - override /transforms: none

model:
  _target_: expframe.tasks.sparse_matching.nearest_neighbour.NearestNeighbour
  ratio: 0.8  # the largest ratio of the nearest distance to the second; null: no ratio test
  mutual: true  # whether each of the two must be the other's nearest
train:
  epochs: 0
  batch_size: 1
