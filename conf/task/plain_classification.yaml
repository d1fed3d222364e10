# @package _global_
# For any (x, y) data set: x reaches the model as it is, and the classes need no names.
defaults:
  - override /transforms: none

task:
  name: plain_classification
  _target_: expframe.tasks.classification.plain.PlainClassification
loss:
  cross_entropy:
    _target_: expframe.tasks.classification.losses.CrossEntropy
    weight: 1.0  # multiplies the term; 0 switches it off
    label_smoothing: 0.0  # the share of the label that is spread over all classes
