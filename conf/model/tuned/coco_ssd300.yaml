# @package _global_
# SSD300 as NVIDIA trains it.
# In a file of its own, so that these values vanish when the user picks another model.
defaults:
  - /model/ssd300

model:
  backbone: resnet50.tv_in1k
loss:
  multibox:
    min_negatives: 0
