# @package _global_
# torchvision's Faster R-CNN on any timm backbone.
defaults:
  - override /task: detection
  - override /transforms: boxes_in_aspect
  - override /optimizer: tuned/faster_rcnn
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.detection.torchvision_detectors.FasterRcnn
  backbone: resnet50  # the backbone: any of timm's, or transformers:OWNER/MODEL
  pretrained: true  # whether to download published weights and start from them
  pyramid_width: 256  # channels of the feature pyramid
  options: {}  # more arguments for timm.create_model, such as +model.options.drop_path_rate=0.1
  detector: {}  # more arguments for torchvision's FasterRCNN, such as +model.detector.box_nms_thresh=0.6
loss:
  detector:
    _target_: expframe.tasks.detection.losses.OwnLosses
    weight: 1.0  # multiplies the term; 0 switches it off
train:
  epochs: 12
  batch_size: 4
