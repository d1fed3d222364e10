# Shifts and flips, as is usual for CIFAR.
size: 32
train:
  - {_target_: torchvision.transforms.Resize}
  - {_target_: torchvision.transforms.CenterCrop}
  - {_target_: expframe.data.transforms.RandomShift, pixels: 4}
  - {_target_: torchvision.transforms.RandomHorizontalFlip}
  - {_target_: torchvision.transforms.ToTensor}
  - {_target_: torchvision.transforms.Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
eval:
  - {_target_: torchvision.transforms.Resize}
  - {_target_: torchvision.transforms.CenterCrop}
  - {_target_: torchvision.transforms.ToTensor}
  - {_target_: torchvision.transforms.Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
