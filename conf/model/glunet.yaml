# @package _global_
# GLU-Net, which estimates flow from coarse to fine.
defaults:
  - override /task: dense_matching
  - override /transforms: flow
  - override /optimizer: adam
  - override /schedule: one_cycle

model:
  _target_: expframe.tasks.dense_matching.networks.GluNet
  backbone: vgg16  # the backbone: any of timm's, or transformers:OWNER/MODEL
  pretrained: true  # whether to download published weights and start from them
  options: {}  # more arguments for timm.create_model, such as +model.options.drop_path_rate=0.1
  freeze_backbone_norms: true  # whether the backbone's BatchNorm keeps its statistics
  low_size: 256  # the side to which the two coarse levels shrink the images
  max_side: 1600  # inference shrinks larger images to this; null: never
  width: 1.0  # multiplies the decoders' widths
  matching_start: true  # start from cosine matches; not in the paper, and lets a short training work
parameter_groups:
  backbone:
    match: backbone
    frozen: true
train:
  epochs: 20
  batch_size: 8
  channels_last: true
