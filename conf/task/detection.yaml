# @package _global_
# A box and a class for each object.
defaults:
  - override /transforms: ssd

task:
  name: detection
  min_drawn_score: 0.4  # pictures leave out weaker detections
