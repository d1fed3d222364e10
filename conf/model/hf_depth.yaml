# @package _global_
defaults:
  - override /task: depth
  - override /transforms: hub
  - override /optimizer: tuned/hub
  - override /schedule: one_cycle
  - override /finetune: full

model:
  _target_: expframe.tasks.depth.hub.HubDepth
  name: depth-anything/Depth-Anything-V2-Metric-Indoor-Small-hf  # on the Hugging Face hub, or a folder
  pretrained: true
  output: auto  # or depth, disparity, relative_disparity: what the network gives
train:
  batch_size: 4
  clip_norm: 1.0
