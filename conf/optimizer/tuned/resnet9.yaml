# The values of model=resnet9.
# In a file of its own, so that these values vanish when the user picks another optimiser.
_target_: torch.optim.SGD
lr: 0.2
momentum: 0.9
nesterov: true
weight_decay: 2.0e-3
