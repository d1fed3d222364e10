# @package _global_
# LightGlue as published for DISK.
defaults:
  - published/lightglue

task:
  features: disk
  max_side: 1024
init:
  weights: https://github.com/cvg/LightGlue/releases/download/v0.1_arxiv/disk_lightglue.pth
