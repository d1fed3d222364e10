# The usual ones for ImageNet: crops down to 8% of the area, and 224 of 256 pixels to evaluate.
size: 224
train:
  - {_target_: expframe.data.transforms.RandomResizedCrop, scale: [0.08, 1.0]}
  - {_target_: expframe.data.transforms.RandomFlip, horizontal: 0.5, vertical: 0.0}
  - {_target_: expframe.data.transforms.Normalize, mean: null, std: null}
eval:
  - {_target_: torchvision.transforms.v2.Resize, size: 256}
  - {_target_: torchvision.transforms.v2.CenterCrop}
  - {_target_: expframe.data.transforms.Normalize, mean: null, std: null}
