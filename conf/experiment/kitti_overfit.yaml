# @package _global_
# The KITTI recipe learns a few frames by heart: a check of the whole path, not of generalisation.
# docs/measurements.md has its score and time.
#   expframe experiment=kitti_overfit dataset.root=DIR    # the frames are those of DIR/pairs.txt
defaults:
  - kitti_depth
  - _self_
  - override /transforms: depth_resized

dataset:
  all_splits: pairs.txt
transforms:
  size: [96, 256]
train:
  epochs: 700
  epoch_fraction: 1.0
  batch_size: 7
eval:
  every_epochs: 100
checkpoint:
  every_epochs: 100
