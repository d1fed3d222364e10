_target_: expframe.engine.schedules.Step
warmup_epochs: 0
warmup_steps: 0
milestones: [0.5, 0.75]  # epochs; a value below 1 is a share of the run
gamma: 0.1
