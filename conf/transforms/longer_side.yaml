# Resizes each image's longer side to `size`.
size: 1024
train:
  - {_target_: expframe.data.transforms.Resize, keep_aspect: true}
eval:
  - {_target_: expframe.data.transforms.Resize, keep_aspect: true}
