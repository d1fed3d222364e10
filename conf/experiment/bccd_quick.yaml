# @package _global_
# Blood cells (BCCD) with a pretrained ResNet-18, in minutes on two cores.
# docs/measurements.md has its score and time.
#   expframe experiment=bccd_quick dataset.root=DIR
defaults:
  - override /dataset: voc
  - override /model: tuned/bccd_quick
  - override /transforms: boxes_from_above
  - override /optimizer: tuned/bccd_quick

transforms:
  size: [240, 320]
train:
  epochs: 24
  ema: 0.98
eval:
  at_start: false
  every_epochs: 8
