# Any torch.optim class: optimizer=custom optimizer._target_=torch.optim.RMSprop +optimizer.alpha=0.9
_target_: ???
lr: 1.0e-3  # the learning rate, which the schedule scales
weight_decay: null  # how strongly the weights are pulled towards 0; null: the class's default
