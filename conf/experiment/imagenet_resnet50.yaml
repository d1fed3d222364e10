# @package _global_
# ResNet-50 on ImageNet with a batch of 8,192, for which Goyal et al. (2017) report an accuracy of
# 0.763. It has not been run at full size. On 4 nodes with 8 GPUs each:
#   srun --nodes=4 --ntasks-per-node=8 expframe experiment=imagenet_resnet50 \
#     dataset.root=s3://BUCKET/imagenet hydra.run.dir=runs/imagenet
defaults:
  - override /dataset: webdataset
  - override /sampler: shard_window
  - override /model: timm
  - override /transforms: imagenet
  - override /optimizer: tuned/imagenet
  - override /schedule: tuned/imagenet

model:
  name: resnet50
data:
  shard_cache_mb: 160000.0  # all of it, so that a node fetches each shard once
train:
  epochs: 90
  batch_size: 8192
  shards: 256  # BatchNorm sees 32 images, as in the paper, on any number of GPUs that divides this
  precision: bf16
eval:
  at_start: false
