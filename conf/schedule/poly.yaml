# The rate falls as a power of the share of the run that is left.
_target_: expframe.engine.schedules.Poly
warmup_epochs: 0  # the rate ramps up over so many epochs
warmup_steps: 0  # the rate ramps up over so many steps
power: 0.9  # the exponent
final: 0.0  # the last rate, as a share of optimizer.lr
