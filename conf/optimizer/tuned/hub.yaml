# Values for fine-tuning a detector or depth model of transformers.
_target_: torch.optim.AdamW
lr: 1.0e-4
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 1.0e-4
