# Every sample once, in order.
_target_: expframe.data.samplers.Sequential
