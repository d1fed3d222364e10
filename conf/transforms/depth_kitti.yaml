# The augmentation of Texas Instruments' KITTI recipe.
size: [384, 768]
train:
  - {_target_: expframe.tasks.depth.transforms.RandomRotation, degrees: 5.0, probability: 0.5}
  - {_target_: expframe.tasks.depth.transforms.RandomScale, zoom: [1.0, 2.0], probability: 0.5}
  - {_target_: expframe.tasks.depth.transforms.RandomFlip}
eval:
  - {_target_: expframe.tasks.depth.transforms.Resize}
