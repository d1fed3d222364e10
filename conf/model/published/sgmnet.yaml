# @package _global_
# What SGMNet's two published matchers have in common.
task:
  features: rootsift
  keypoints: 2000
  contrast_threshold: 1.0e-5
model:
  sinkhorn: sgmnet
  sinkhorn_iterations: 100
  descriptor_start: false
train:
  epochs: 0
  batch_size: 1
