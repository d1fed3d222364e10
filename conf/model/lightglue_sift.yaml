# @package _global_
# LightGlue as published for SIFT.
defaults:
  - published/lightglue

task:
  features: rootsift_lightglue
  keypoints: 4096
  contrast_threshold: 0.0066667
  max_side: 1024
model:
  use_scale_and_orientation: true
init:
  weights: https://github.com/cvg/LightGlue/releases/download/v0.1_arxiv/sift_lightglue.pth
