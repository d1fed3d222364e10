# @package _global_
defaults:
  - override /task: detection
  - override /transforms: boxes_in_aspect
  - override /optimizer: tuned/faster_rcnn
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.detection.torchvision_detectors.FasterRcnn
  backbone: resnet50  # any of timm's
  pretrained: true
  pyramid_width: 256
  options: {}  # for timm.create_model
  detector: {}  # for torchvision's FasterRCNN, such as +model.detector.box_nms_thresh=0.6
loss:
  detector:
    _target_: expframe.tasks.detection.losses.OwnLosses
    weight: 1.0
train:
  epochs: 12
  batch_size: 4
