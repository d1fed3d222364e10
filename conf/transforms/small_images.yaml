# Shifts and flips, as is usual for CIFAR.
size: 32
train:
  - {_target_: torchvision.transforms.v2.Resize}
  - {_target_: torchvision.transforms.v2.RandomCrop, padding: 4, padding_mode: reflect}
  - {_target_: torchvision.transforms.v2.RandomHorizontalFlip}
  - {_target_: torchvision.transforms.ToTensor}
  - {_target_: torchvision.transforms.v2.Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
eval:
  - {_target_: torchvision.transforms.v2.Resize}
  - {_target_: torchvision.transforms.v2.CenterCrop}
  - {_target_: torchvision.transforms.ToTensor}
  - {_target_: torchvision.transforms.v2.Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
