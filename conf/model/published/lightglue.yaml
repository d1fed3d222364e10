# @package _global_
# What all of LightGlue's published weights have in common.
defaults:
  - /model/lightglue

model:
  descriptor_start: false
train:
  epochs: 0
  batch_size: 1
