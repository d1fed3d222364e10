_target_: expframe.engine.schedules.Poly
warmup_epochs: 0
warmup_steps: 0
power: 0.9
final: 0.0
