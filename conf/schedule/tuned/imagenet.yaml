# The schedule of experiment=imagenet_resnet50.
_target_: expframe.engine.schedules.Step
warmup_epochs: 5
warmup_steps: 0
milestones: [30, 60, 80]
gamma: 0.1
