# SGMNet's augmentation of the keypoints' positions.
train:
  - {_target_: expframe.tasks.sparse_matching.offline_pairs.WarpPositions, shift: 0.5}
eval: []
