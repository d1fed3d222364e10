# @package _global_
# Someone else's matches, read from a file.
defaults:
  - override /task: sparse_matching
  - override /transforms: none

model:
  _target_: expframe.tasks.sparse_matching.given_matches.GivenMatches
task:
  features: none
train:
  epochs: 0
  batch_size: 1
