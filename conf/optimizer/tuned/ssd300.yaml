# The values of NVIDIA's SSD300 v1.1.
_target_: torch.optim.SGD
lr: 2.6e-3
reference_batch: 32  # the rate grows in proportion to train.batch_size
momentum: 0.9
nesterov: false
weight_decay: 5.0e-4
