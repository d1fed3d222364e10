# The schedule of the GL3D recipes.
_target_: expframe.engine.schedules.Exponential
warmup_epochs: 0
warmup_steps: 0
gamma: 0.999996
after_step: 300000  # from here on, gamma is for each step
