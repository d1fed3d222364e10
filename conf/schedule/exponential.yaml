# The rate falls by a factor in each epoch.
_target_: expframe.engine.schedules.Exponential
warmup_epochs: 0  # the rate ramps up over so many epochs
warmup_steps: 0  # the rate ramps up over so many steps
gamma: 0.95  # multiplies the rate in each epoch
