# @package _global_
# SSD300 v1.1 with NVIDIA's weights for COCO's 80 classes.
defaults:
  - ssd300

model:
  pretrained: false
loss:
  multibox:
    min_negatives: 0
init:
  weights: https://api.ngc.nvidia.com/v2/models/nvidia/ssd_pyt_ckpt_amp/versions/20.06.0/files/nvidia_ssdpyt_amp_200703.pt
train:
  epochs: 0
