# @package _global_
defaults:
  - override /transforms: flow

task:
  name: dense_matching
  # The rest is for pairs with a pose or a homography, on which matches are scored.
  matches: 5000  # the most a pair
  min_confidence: 0.1  # of a match
  pixel_tolerance: 3.0  # of a right match under a homography or depth
  epipolar_tolerance: 0.005  # of a right match under a pose, in focal lengths
  protocol: null  # of a published benchmark, such as loftr; null: its first
  estimator: opencv  # or poselib, dlt
  pose_ransac_pixels: null  # one or a list; null: that of the protocol, or 1
  homography_ransac_pixels: null  # one or a list; null: that of the protocol, or pixel_tolerance
  orders: 1  # of the matches, over which the AUC is averaged
loss:
  multi_scale:
    _target_: expframe.tasks.dense_matching.losses.MultiScale
    weight: 1.0
    level_weights: [0.32, 0.08, 0.02, 0.01]  # from the coarsest
    upsample: false  # true for sparse flow
