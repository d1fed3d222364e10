# @package _global_
# The KITTI recipe learns a few frames by heart: a check of the whole path, not of generalisation.
# docs/measurements.md has its score and time.
#   expframe experiment=kitti_overfit dataset.root=DIR    # the frames are those of DIR/pairs.txt
defaults:
  - kitti_depth
  - _self_
  - override /transforms: depth_resized
  - override /optimizer: tuned/kitti_overfit
  - override /quantize: none

# An epoch is one step here. At the recipe's own rate, with its dropout, 250 steps are far too few.
model:
  dropout: 0.0
schedule:
  warmup_epochs: 20
data:
  overfit: true
dataset:
  all_splits: pairs.txt
transforms:
  size: [96, 256]
train:
  epoch_fraction: 1.0
  batch_size: 7
eval:
  every_epochs: 50
checkpoint:
  every_epochs: 50
