_target_: expframe.engine.schedules.OneCycle
warmup_epochs: 0
warmup_steps: 0
peak: 0.2  # as a share of the run
initial: 0.04
final: 0.0
