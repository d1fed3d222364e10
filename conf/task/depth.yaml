# @package _global_
# The depth of every pixel of an image.
defaults:
  - override /transforms: depth

task:
  name: depth
  min_depth: 0.001  # pixels are scored from so many metres
  max_depth: null  # the cap in metres; null: the data set's
  crop: null  # the part that is scored: none, garg, eigen, nyu or kitti_benchmark; null: the data set's
  median_scaling: false  # whether to scale each prediction to its target's median
  align: null  # depth or disparity: in which to fit a scale and a shift
  flip: false  # average with the prediction for the mirrored image
  size: null  # [height, width] at which to score; null: each target's own
  colormap: plasma  # the colours of pictures: plasma, rainbow, magma or bone
  png_scale: null  # units a metre in the files of `predict`; null: the training set's
  intrinsics: null  # [fx, fy, cx, cy], with which `predict` writes a point cloud
loss:  # a weight of 0 switches a term off
  silog:
    _target_: expframe.tasks.depth.losses.SiLog
    weight: 1.0  # multiplies the term; 0 switches it off
    invariance: 0.85  # how much of an error in the whole image's scale is forgiven, from 0 to 1
  relative:
    _target_: expframe.tasks.depth.losses.RelativeError
    weight: 5.0  # multiplies the term; 0 switches it off
  smooth_l1:
    _target_: expframe.tasks.depth.losses.SmoothL1
    weight: 0.0  # multiplies the term; 0 switches it off
  scale:
    _target_: expframe.tasks.depth.losses.Scale
    weight: 0.0  # multiplies the term; 0 switches it off
  error_variance:
    _target_: expframe.tasks.depth.losses.ErrorVariance
    weight: 0.0  # multiplies the term; 0 switches it off
