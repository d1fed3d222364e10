# @package _global_
# Any depth model of transformers.
defaults:
  - override /task: depth
  - override /transforms: hub
  - override /optimizer: tuned/hub
  - override /schedule: one_cycle
  - override /finetune: full

model:
  _target_: expframe.tasks.depth.hub.HubDepth
  name: depth-anything/Depth-Anything-V2-Metric-Indoor-Small-hf  # OWNER/MODEL[@REVISION] on the Hugging Face hub, or a folder
  pretrained: true  # whether to download published weights and start from them
  output: auto  # what the network gives: auto, depth, disparity or relative_disparity
train:
  batch_size: 4
  clip_norm: 1.0
