# The rate stays as it is.
_target_: expframe.engine.schedules.Constant
warmup_epochs: 0  # the rate ramps up over so many epochs
warmup_steps: 0  # the rate ramps up over so many steps
