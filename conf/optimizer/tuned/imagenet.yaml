# The values of Goyal et al. (2017).
_target_: torch.optim.SGD
lr: 0.1
reference_batch: 256  # the rate grows in proportion to train.batch_size
momentum: 0.9
nesterov: true
weight_decay: 1.0e-4
