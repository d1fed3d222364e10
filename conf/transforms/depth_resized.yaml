# No augmentation.
size: [240, 320]
train:
  - {_target_: expframe.tasks.depth.transforms.Resize, with_depth: true}
eval:
  - {_target_: expframe.tasks.depth.transforms.Resize}
