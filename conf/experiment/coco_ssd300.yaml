# @package _global_
# NVIDIA's training of SSD300 v1.1 on COCO 2017, for which they report an AP of 0.25. It is meant
# for GPUs, and has not been run at full size.
#   expframe experiment=coco_ssd300 dataset.root=DIR
#   expframe experiment=coco_ssd300 dataset.root=DIR ranks=8 train.batch_size=512
defaults:
  - override /dataset: coco
  - override /model: tuned/coco_ssd300
  - override /optimizer: tuned/ssd300
  - override /schedule: tuned/ssd300

train:
  epochs: 65
  batch_size: 64
  precision: fp16
eval:
  at_start: false
  epochs: [22, 32, 38, 43, 49, 54, 60, 65]
