# The values of experiment=kitti_depth.
_target_: torch.optim.Adam
lr: 4.0e-4
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 1.0e-4
