# @package _global_
# LightGlue as published for SuperPoint, whose features come from dataset.features_file, or from
# a module of your own as task.features.
defaults:
  - published/lightglue

model:
  descriptor_size: 256
init:
  weights: https://github.com/cvg/LightGlue/releases/download/v0.1_arxiv/superpoint_lightglue.pth
