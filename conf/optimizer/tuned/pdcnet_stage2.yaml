# The values of experiment=pdcnet_stage2.
_target_: torch.optim.Adam
lr: 5.0e-5
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 4.0e-4
