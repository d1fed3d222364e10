# For pairs of one size. Dense models normalise the images themselves.
train:
  - {_target_: expframe.tasks.dense_matching.transforms.RecolourSource, strength: 0.5}
eval: []
