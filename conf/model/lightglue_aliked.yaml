# @package _global_
# LightGlue as published for ALIKED-n16.
defaults:
  - published/lightglue

task:
  features: aliked
  max_side: 1024
init:
  weights: https://github.com/cvg/LightGlue/releases/download/v0.1_arxiv/aliked_lightglue.pth
