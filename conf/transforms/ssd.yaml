# SSD's augmentation. Detectors normalise the images themselves.
size: 300
train:
  - {_target_: expframe.tasks.detection.transforms.RandomIoUCrop, min_side: 0.3}
  - {_target_: expframe.tasks.detection.transforms.Resize}
  - {_target_: expframe.tasks.detection.transforms.RandomFlip, horizontal: 0.5, vertical: 0.0}
  - {_target_: expframe.data.transforms.ColorJitter, brightness: 0.125, contrast: 0.5, saturation: 0.5, hue: 0.05}
eval:
  - {_target_: expframe.tasks.detection.transforms.Resize}
