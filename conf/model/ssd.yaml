# @package _global_
defaults:
  - override /task: detection
  - override /transforms: ssd
  - override /optimizer: adamw
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.detection.ssd.SSD
  backbone: resnet18  # any of timm's
  pretrained: true
  options: {}  # for timm.create_model
  strides: [8, 16, 32]  # the backbone's maps that get boxes
  extra_levels: 2  # further maps, each half the size
  extra_width: 256
  pyramid_width: 96  # null: no feature pyramid
  box_scale: 2.5  # a map's smallest box, in strides
  ratios: [2]
  min_score: 0.02
  nms_iou: 0.5
  max_detections: 200
  vote_iou: 0.7  # a kept box is averaged with those that overlap it this much; null: not
loss:
  multibox:
    _target_: expframe.tasks.detection.losses.MultiBox
    weight: 1.0
    min_iou: 0.5
    negatives_per_positive: 3
    min_negatives: 3  # what an image without objects trains
    box_loss: giou  # or smooth_l1
    box_weight: 4.0
train:
  epochs: 30
  batch_size: 8
  channels_last: true
