# @package _global_
task:
  name: detection
  min_drawn_score: 0.4  # pictures leave out weaker detections
