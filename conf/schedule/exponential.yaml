_target_: expframe.engine.schedules.Exponential
warmup_epochs: 0
warmup_steps: 0
gamma: 0.95  # for each epoch
