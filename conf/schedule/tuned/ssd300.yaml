# The schedule of experiment=coco_ssd300.
_target_: expframe.engine.schedules.Step
warmup_epochs: 0
warmup_steps: 300
milestones: [43, 54]
gamma: 0.1
