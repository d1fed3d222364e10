# @package _global_
# Goes on from a run of sgm_quick on a few dozen frames of a Kinect, in minutes on two cores.
# docs/measurements.md has its scores.
#   expframe experiment=sgm_posed_quick dataset.root=DIR init.weights=RUN
defaults:
  - override /dataset: rgbd
  - override /model: sgm

model:
  width: 128
  layers: 3
  reseed_before: [2]
  seeds: 96
task:
  keypoints: 512
  pixel_tolerance: 10.0  # a Kinect's labels are some 7 pixels off
  epipolar_tolerance: 0.017  # the same, in focal lengths
dataset:
  val_frames: 15
  color_intrinsics: [525, 525, 320, 240]  # a Kinect's colour has a wider lens than its depth
  overlap: [0.4, 0.6, 0.8]
  pairs_per_view: 4
train:
  epochs: 8
eval:
  every_epochs: 8
log:
  pictures: 2
