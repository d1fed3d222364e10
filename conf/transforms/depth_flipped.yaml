# Resizing and flips alone, so that a frozen encoder's features can be cached.
size: [224, 294]
train:
  - {_target_: expframe.tasks.depth.transforms.RandomFlip}
  - {_target_: expframe.tasks.depth.transforms.Resize, with_depth: true}
eval:
  - {_target_: expframe.tasks.depth.transforms.Resize}
