# The schedule of experiment=glunet_static.
_target_: expframe.engine.schedules.Step
warmup_epochs: 0
warmup_steps: 0
milestones: [65, 75, 95]
gamma: 0.5
