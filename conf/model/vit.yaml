# @package _global_
# A small vision transformer, which can be cut up over ranks.
defaults:
  - override /task: classification
  - override /optimizer: adamw
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.classification.vit.ViT
  patch_size: 4  # the side of a patch, in pixels
  width: 192  # channels of each token
  depth: 6  # how many transformer blocks
  heads: 4  # how many heads the attention has
  mlp_ratio: 4  # the width of a block's perceptron, in multiples of model.width
  dropout: 0.0  # the share of features that training drops at random
train:
  batch_size: 64
  clip_norm: 1.0
