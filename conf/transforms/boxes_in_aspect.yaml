# For detectors that keep an image's aspect ratio: it is fitted into this size, either way up.
size: [800, 1333]
train:
  - {_target_: expframe.tasks.detection.transforms.Resize, keep_aspect: true}
  - {_target_: expframe.tasks.detection.transforms.RandomFlip, horizontal: 0.5, vertical: 0.0}
eval:
  - {_target_: expframe.tasks.detection.transforms.Resize, keep_aspect: true}
