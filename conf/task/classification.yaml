# @package _global_
# One class for each image.
task:
  name: classification
  mixup: 0.0  # blends pairs of images, with this parameter of the Beta distribution; 0 is off
  cutmix: 0.0  # pastes a part of one image into another, with the same kind of parameter
loss:
  cross_entropy:
    _target_: expframe.tasks.classification.losses.CrossEntropy
    weight: 1.0  # multiplies the term; 0 switches it off
    label_smoothing: 0.0  # the share of the label that is spread over all classes
