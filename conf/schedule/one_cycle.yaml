# The rate rises and then falls, in straight lines.
_target_: expframe.engine.schedules.OneCycle
warmup_epochs: 0  # the rate ramps up over so many epochs
warmup_steps: 0  # the rate ramps up over so many steps
peak: 0.2  # the share of the run after which the rate is optimizer.lr
initial: 0.04  # the first rate, as a share of optimizer.lr
final: 0.0  # the last rate, as a share of optimizer.lr
