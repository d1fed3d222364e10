# @package _global_
defaults:
  - override /transforms: depth

task:
  name: depth
  min_depth: 0.001
  max_depth: null  # the cap in metres; null: the data set's
  crop: null  # none, garg, eigen, nyu or kitti_benchmark; null: the data set's
  median_scaling: false
  align: null  # depth or disparity: in which to fit a scale and a shift
  flip: false  # average with the prediction for the mirrored image
  size: null  # [height, width] at which to score; null: each target's own
  colormap: plasma  # or rainbow, magma, bone
  png_scale: null  # units a metre in the files of `predict`; null: the training set's
  intrinsics: null  # [fx, fy, cx, cy], with which `predict` writes a point cloud
loss:  # a weight of 0 switches a term off
  silog:
    _target_: expframe.tasks.depth.losses.SiLog
    weight: 1.0
    invariance: 0.85
  relative:
    _target_: expframe.tasks.depth.losses.RelativeError
    weight: 5.0
  smooth_l1:
    _target_: expframe.tasks.depth.losses.SmoothL1
    weight: 0.0
  scale:
    _target_: expframe.tasks.depth.losses.Scale
    weight: 0.0
  error_variance:
    _target_: expframe.tasks.depth.losses.ErrorVariance
    weight: 0.0
