# @package _global_
defaults:
  - override /transforms: none

task:
  name: sparse_matching
  features: rootsift  # or sift, orb, aliked, disk, xfeat, a _target_; none: the model gets the images
  features_weights: null  # a file or URL for learned features; null: kornia fetches the authors'
  keypoints: 2048  # the most an image, or dataset.keypoints where that is lower
  contrast_threshold: 0.04  # SIFT's
  max_side: null  # a larger image is shrunk to this for detection
  cache: true
  pixel_tolerance: 3.0  # of a right match under a homography or depth
  epipolar_tolerance: 0.005  # of a right match under a pose, in focal lengths
  protocol: null  # of a published benchmark, such as loftr; null: its first
  estimator: opencv  # or poselib, dlt
  pose_ransac_pixels: null  # one or a list; null: that of the protocol, or 1
  homography_ransac_pixels: null  # one or a list; null: that of the protocol, or pixel_tolerance
  orders: 1  # of the matches, over which the AUC is averaged
