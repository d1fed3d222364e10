_target_: expframe.data.samplers.Sequential
