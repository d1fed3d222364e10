_target_: expframe.engine.schedules.Cosine
warmup_epochs: 0
warmup_steps: 0
final: 0.0
