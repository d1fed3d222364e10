# @package _global_
# The flow between two images, for every pixel.
defaults:
  - override /transforms: flow

task:
  name: dense_matching
  # The rest is for pairs with a pose or a homography, on which matches are scored.
  matches: 5000  # the most matches drawn from a pair's flow
  min_confidence: 0.1  # pixels of less confidence give no match
  pixel_tolerance: 3.0  # a right match is within so many pixels, under a homography or depth
  epipolar_tolerance: 0.005  # a right match is within so many focal lengths of its line, under a pose
  protocol: null  # whose way to run a published benchmark, such as loftr; null: the benchmark's first
  estimator: opencv  # what finds the geometry from the matches: opencv, poselib or dlt
  pose_ransac_pixels: null  # RANSAC's threshold for a pose, or a list; null: the protocol's, or 1
  homography_ransac_pixels: null  # the same for a homography; null: the protocol's, or pixel_tolerance
  orders: 1  # over how many orders of the matches the AUC is averaged
loss:
  multi_scale:
    _target_: expframe.tasks.dense_matching.losses.MultiScale
    weight: 1.0  # multiplies the term; 0 switches it off
    level_weights: [0.32, 0.08, 0.02, 0.01]  # the weight of each level, from the coarsest
    upsample: false  # true enlarges each level to the image, which suits sparse flow
