# Random crops and flips. Normalisation is what the model's weights expect, or else ImageNet's.
size: 224
train:
  - {_target_: expframe.data.transforms.RandomResizedCrop, scale: [0.5, 1.0]}
  - {_target_: expframe.data.transforms.RandomFlip, horizontal: 0.5, vertical: 0.0}
  - {_target_: expframe.data.transforms.Normalize, mean: null, std: null}
eval:
  - {_target_: expframe.data.transforms.CenterSquare}
  - {_target_: expframe.data.transforms.Resize}
  - {_target_: expframe.data.transforms.Normalize, mean: null, std: null}
