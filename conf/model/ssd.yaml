# @package _global_
# SSD with a feature pyramid, on any timm backbone and at any size.
defaults:
  - override /task: detection
  - override /transforms: ssd
  - override /optimizer: adamw
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.detection.ssd.SSD
  backbone: resnet18  # the backbone: any of timm's, or transformers:OWNER/MODEL
  pretrained: true  # whether to download published weights and start from them
  options: {}  # more arguments for timm.create_model, such as +model.options.drop_path_rate=0.1
  strides: [8, 16, 32]  # the backbone's maps that get boxes
  extra_levels: 2  # further maps, each half the size
  extra_width: 256  # channels of the further maps
  pyramid_width: 96  # channels of the feature pyramid; null: none
  box_scale: 2.5  # a map's smallest box, in strides
  ratios: [2]  # aspect ratios of the default boxes beside the squares, each taken both ways
  min_score: 0.02  # detections that score less are dropped
  nms_iou: 0.5  # a box that overlaps a better one of its class by more is dropped
  max_detections: 200  # the most boxes kept in an image
  vote_iou: 0.7  # a kept box is averaged with those that overlap it this much; null: not
loss:
  multibox:
    _target_: expframe.tasks.detection.losses.MultiBox
    weight: 1.0  # multiplies the term; 0 switches it off
    min_iou: 0.5  # a default box that overlaps an object by more is trained to find it
    negatives_per_positive: 3  # how many of the hardest background boxes train for each of those
    min_negatives: 3  # the fewest background boxes that train, as in an image without objects
    box_loss: giou  # the loss of a box's place: giou or smooth_l1
    box_weight: 4.0  # multiplies that loss
train:
  epochs: 30
  batch_size: 8
  channels_last: true
