# Later entries win. The keys outside these groups, and their defaults, are expframe_schema's:
# `expframe --cfg job` shows them all.
defaults:
  - expframe_schema
  - _self_
  - transforms: small_images
  - task: classification
  - dataset: shapes
  - sampler: data_parallel
  - optimizer: sgd
  - schedule: cosine
  - parallel: ddp
  - finetune: none
  - quantize: none
  - benchmark: none
  - callbacks: []
  - model: resnet9
  - experiment: null
