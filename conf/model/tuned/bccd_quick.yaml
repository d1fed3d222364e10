# @package _global_
# The small SSD of experiment=bccd_quick.
# In a file of its own, so that these values vanish when the user picks another model.
defaults:
  - /model/ssd

model:
  backbone: resnet18.a1_in1k
  strides: [8, 16]
  extra_levels: 1
  extra_width: 128
  pyramid_width: 64
parameter_groups:
  early:  # saves a third of the time
    match: [features.backbone.net.conv1, features.backbone.net.bn1, features.backbone.net.layer1]
    frozen: true
