# GLU-Net's changes of colour.
train:
  - {_target_: expframe.tasks.dense_matching.transforms.RecolourSource, strength: 1.0}
eval: []
