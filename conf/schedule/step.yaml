# The rate drops at given epochs.
_target_: expframe.engine.schedules.Step
warmup_epochs: 0  # the rate ramps up over so many epochs
warmup_steps: 0  # the rate ramps up over so many steps
milestones: [0.5, 0.75]  # the epochs of the drops; a value below 1 is a share of the run
gamma: 0.1  # multiplies the rate at each drop
