# @package _global_
# The small network of experiment=demo_depth.
# In a file of its own, so that these values vanish when the user picks another model.
defaults:
  - /model/fpn_aspp_resnet50

model:
  encoder: resnet10t
  pretrained: false
  options: {channels: [16, 32, 32, 32], stem_width: 16, zero_init_last: false}
  width: 32
  dilations: [1]
  dropout: 0.1
