# The rate falls along half a cosine.
_target_: expframe.engine.schedules.Cosine
warmup_epochs: 0  # the rate ramps up over so many epochs
warmup_steps: 0  # the rate ramps up over so many steps
final: 0.0  # the last rate, as a share of optimizer.lr
