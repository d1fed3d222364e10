# The schedule of experiment=pdcnet_stage2.
_target_: expframe.engine.schedules.Step
warmup_epochs: 0
warmup_steps: 0
milestones: [0.4, 0.6, 0.8]
gamma: 0.5
