# Random crops and flips, with ImageNet's normalisation.
size: 224
train:
  - {_target_: torchvision.transforms.RandomResizedCrop, scale: [0.5, 1.0]}
  - {_target_: torchvision.transforms.RandomHorizontalFlip}
  - {_target_: torchvision.transforms.ToTensor}
  - {_target_: torchvision.transforms.Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
eval:
  - {_target_: torchvision.transforms.Resize}
  - {_target_: torchvision.transforms.CenterCrop}
  - {_target_: torchvision.transforms.ToTensor}
  - {_target_: torchvision.transforms.Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
