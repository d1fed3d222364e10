_target_: expframe.engine.schedules.Constant
warmup_epochs: 0
warmup_steps: 0
