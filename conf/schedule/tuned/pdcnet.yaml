# The schedule of experiment=pdcnet_stage1.
_target_: expframe.engine.schedules.Step
warmup_epochs: 0
warmup_steps: 0
milestones: [30, 40]
gamma: 0.5
