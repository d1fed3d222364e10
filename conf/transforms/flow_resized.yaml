# For training on pairs of several sizes. They are scored at their own.
size: 256
train:
  - {_target_: expframe.tasks.dense_matching.transforms.Resize}
  - {_target_: expframe.tasks.dense_matching.transforms.RecolourSource, strength: 0.5}
eval: []
