# The values of David Page, "How to Train Your ResNet" (2018), for a batch of 512.
_target_: torch.optim.SGD
lr: 0.4
momentum: 0.9
nesterov: true
weight_decay: 5.0e-4
