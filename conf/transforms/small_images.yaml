# Shifts and flips, as is usual for CIFAR.
size: 32
train:
  - {_target_: expframe.data.transforms.CenterSquare}
  - {_target_: expframe.data.transforms.Resize}
  - {_target_: expframe.data.transforms.RandomShift, pixels: 4, flip: 0.5}
  - {_target_: expframe.data.transforms.Normalize, mean: null, std: null}
eval:
  - {_target_: expframe.data.transforms.CenterSquare}
  - {_target_: expframe.data.transforms.Resize}
  - {_target_: expframe.data.transforms.Normalize, mean: null, std: null}
