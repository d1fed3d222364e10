# Adam with decoupled weight decay.
_target_: torch.optim.AdamW
lr: 1.0e-3  # the learning rate, which the schedule scales
betas: [0.9, 0.999]  # the decay of the gradient's running mean, and of its square's
eps: 1.0e-8  # added to the divisor of each update
weight_decay: 0.05  # how strongly the weights are pulled towards 0
