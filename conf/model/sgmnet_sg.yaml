# @package _global_
# The matcher in the style of SuperGlue, as SGMNet's authors published it for RootSIFT.
defaults:
  - superglue
  - published/sgmnet

init:
  weights: weights/sg/root/model_best.pth  # where the authors' archive unpacks it
