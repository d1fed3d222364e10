# Any torch.optim class: optimizer=custom optimizer._target_=torch.optim.RMSprop +optimizer.alpha=0.9
_target_: ???
lr: 1.0e-3
weight_decay: null  # the class's own default
