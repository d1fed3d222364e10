# The schedule of experiment=lightglue_megadepth.
_target_: expframe.engine.schedules.Step
warmup_epochs: 0
warmup_steps: 0
milestones: [30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
gamma: 0.7943  # a tenth in ten epochs
