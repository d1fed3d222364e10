# @package _global_
# The network of experiment=nyu_quick, on a ResNet-18.
# In a file of its own, so that these values vanish when the user picks another model.
defaults:
  - /model/fpn_aspp_resnet50

model:
  encoder: resnet18.a1_in1k
  width: 64
  dilations: [1, 2, 4]  # the coarsest map is 5 x 7
  dropout: 0.1
parameter_groups:
  early:  # saves a third of the time
    match: [encoder.net.conv1, encoder.net.bn1, encoder.net.layer1]
    frozen: true
  encoder:
    match: encoder
    lr_factor: 0.33
