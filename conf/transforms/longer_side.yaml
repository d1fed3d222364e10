# Trains with each image's longer side at `size`. Pairs are scored at their own.
size: 1024
train:
  - {_target_: expframe.data.transforms.Resize, keep_aspect: true}
eval: []
