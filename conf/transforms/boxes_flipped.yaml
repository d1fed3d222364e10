# Resizing and flips alone.
size: 300
train:
  - {_target_: expframe.tasks.detection.transforms.Resize}
  - {_target_: expframe.tasks.detection.transforms.RandomFlip, horizontal: 0.5, vertical: 0.0}
eval:
  - {_target_: expframe.tasks.detection.transforms.Resize}
