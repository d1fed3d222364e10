# @package _global_
# SGM as its authors published it for RootSIFT.
defaults:
  - sgm
  - published/sgmnet

model:
  eval_seeds: 128  # they take 256 for 4,000 keypoints
  detach_steps: 140000
  reseed_iterations: 10
  attention_radii: null
init:
  weights: weights/sgm/root/model_best.pth  # where the authors' archive unpacks it
