# For scenes with no up or down and one scale, as under a microscope.
size: 300
train:
  - {_target_: expframe.tasks.detection.transforms.RandomIoUCrop, min_side: 0.8}
  - {_target_: expframe.tasks.detection.transforms.Resize}
  - {_target_: expframe.tasks.detection.transforms.RandomFlip, horizontal: 0.5, vertical: 0.5}
  - {_target_: expframe.data.transforms.ColorJitter, brightness: 0.1, contrast: 0.2, saturation: 0.2}
eval:
  - {_target_: expframe.tasks.detection.transforms.Resize}
