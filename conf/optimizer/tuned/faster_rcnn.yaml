# The values of model=faster_rcnn.
_target_: torch.optim.AdamW
lr: 2.0e-4
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 0.05
