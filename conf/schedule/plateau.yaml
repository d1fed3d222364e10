# The rate drops when the monitored metric stalls.
_target_: expframe.engine.schedules.Plateau
warmup_epochs: 0  # the rate ramps up over so many epochs
warmup_steps: 0  # the rate ramps up over so many steps
patience: 3  # the rate drops after so many evaluations without a new best of train.monitor
gamma: 0.1  # multiplies the rate at each drop
