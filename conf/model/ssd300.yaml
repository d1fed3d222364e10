# @package _global_
# SSD300 v1.1, set up for small data sets. experiment=coco_ssd300 has the published training.
defaults:
  - override /task: detection
  - override /transforms: ssd
  - override /optimizer: adamw
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.detection.ssd.SSD300
  backbone: resnet50  # resnet18, resnet34, resnet50, resnet101 or resnet152
  pretrained: true  # whether to download published weights and start from them
  min_score: 0.05  # detections that score less are dropped
  nms_iou: 0.5  # a box that overlaps a better one of its class by more is dropped
  max_detections: 200  # the most boxes kept in an image
loss:
  multibox:
    _target_: expframe.tasks.detection.losses.MultiBox
    weight: 1.0  # multiplies the term; 0 switches it off
    min_iou: 0.5  # a default box that overlaps an object by more is trained to find it
    negatives_per_positive: 3  # how many of the hardest background boxes train for each of those
    min_negatives: 3  # the fewest background boxes that train, as in an image without objects
    box_loss: smooth_l1  # the loss of a box's place: giou or smooth_l1
    box_weight: 1.0  # multiplies that loss
train:
  epochs: 30
  batch_size: 8
  channels_last: true
