# @package _global_
# A multilayer perceptron.
defaults:
  - override /task: classification
  - override /optimizer: adamw

model:
  _target_: expframe.tasks.classification.models.MLP
  hidden: [256, 256]  # the width of each hidden layer
  dropout: 0.0  # the share of features that training drops at random
