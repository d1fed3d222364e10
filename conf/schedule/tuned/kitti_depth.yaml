# The schedule of experiment=kitti_depth.
_target_: expframe.engine.schedules.Step
warmup_epochs: 5
warmup_steps: 0
milestones: [0.4, 0.8]  # after 100 and 200 of 250 epochs
gamma: 0.25
