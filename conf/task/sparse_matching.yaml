# @package _global_
# Which keypoints of two images are the same point.
defaults:
  - override /transforms: none

task:
  name: sparse_matching
  features: rootsift  # rootsift, sift, orb, aliked, disk, xfeat or a _target_; none: the model gets the images
  features_weights: null  # a file or URL for learned features; null: kornia fetches the authors'
  keypoints: 2048  # the most keypoints in an image, or dataset.keypoints where that is lower
  contrast_threshold: 0.04  # SIFT drops keypoints of less contrast
  max_side: null  # a larger image is shrunk to this for detection
  cache: true  # whether features are kept in the cache
  pixel_tolerance: 3.0  # a right match is within so many pixels, under a homography or depth
  epipolar_tolerance: 0.005  # a right match is within so many focal lengths of its line, under a pose
  protocol: null  # whose way to run a published benchmark, such as loftr; null: the benchmark's first
  estimator: opencv  # what finds the geometry from the matches: opencv, poselib or dlt
  pose_ransac_pixels: null  # RANSAC's threshold for a pose, or a list; null: the protocol's, or 1
  homography_ransac_pixels: null  # the same for a homography; null: the protocol's, or pixel_tolerance
  orders: 1  # over how many orders of the matches the AUC is averaged
