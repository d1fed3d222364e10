# @package _global_
defaults:
  - override /transforms: none

task:
  name: sparse_matching
  features: rootsift  # or sift, orb
  keypoints: 2048  # the most an image, or dataset.keypoints where that is lower
  contrast_threshold: 0.04  # SIFT's
  max_side: null  # a larger image is shrunk to this for detection
  cache: true
  pixel_tolerance: 3.0  # of a right match under a homography, and of RANSAC there
  epipolar_tolerance: 0.005  # of a right match under a pose, in focal lengths
  pose_ransac_pixels: 1.0
