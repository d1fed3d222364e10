# Stochastic gradient descent with momentum.
_target_: torch.optim.SGD
lr: 0.1  # the learning rate, which the schedule scales
momentum: 0.9  # the share of the last update that is kept
nesterov: false  # whether to take Nesterov's form of momentum
weight_decay: 5.0e-4  # how strongly the weights are pulled towards 0
