# @package _global_
# SSD300 v1.1, set up for small data sets. experiment=coco_ssd300 has the published training.
defaults:
  - override /task: detection
  - override /transforms: ssd
  - override /optimizer: adamw
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.detection.ssd.SSD300
  backbone: resnet50  # or resnet18, 34, 101, 152
  pretrained: true
  min_score: 0.05
  nms_iou: 0.5
  max_detections: 200
loss:
  multibox:
    _target_: expframe.tasks.detection.losses.MultiBox
    weight: 1.0
    min_iou: 0.5
    negatives_per_positive: 3
    min_negatives: 3  # what an image without objects trains
    box_loss: smooth_l1  # or giou
    box_weight: 1.0
train:
  epochs: 30
  batch_size: 8
  channels_last: true
