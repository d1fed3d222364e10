# @package _global_
task:
  name: classification
  mixup: 0.0  # the Beta distribution's parameter; 0 is off
  cutmix: 0.0
loss:
  cross_entropy:
    _target_: expframe.tasks.classification.losses.CrossEntropy
    weight: 1.0
    label_smoothing: 0.0
