# @package _global_
defaults:
  - override /task: dense_matching
  - override /transforms: flow
  - override /optimizer: adam
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.dense_matching.networks.PdcNet
  backbone: vgg16  # any of timm's
  pretrained: true
  options: {}  # for timm.create_model
  freeze_backbone_norms: true
  low_size: 256  # of the two coarse levels' images
  max_side: 1600  # inference shrinks larger images to this; null: never
  width: 1.0  # multiplies the decoders' widths
  matching_start: true  # not in the paper; adds no parameter, and lets a short training work
  min_variance: 1.0  # of the error, in square pixels
  train_size: 520  # its square is the largest variance
  confidence_radius: 1.0
  inference: direct  # or homography: align by a first pass, and match again
parameter_groups:
  backbone:
    match: backbone
    frozen: true
train:
  epochs: 20
  batch_size: 8
  channels_last: true
