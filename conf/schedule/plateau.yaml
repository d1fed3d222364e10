_target_: expframe.engine.schedules.Plateau
warmup_epochs: 0
warmup_steps: 0
patience: 3  # evaluations without a new best of train.monitor
gamma: 0.1
