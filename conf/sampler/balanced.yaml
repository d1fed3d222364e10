_target_: expframe.data.samplers.Balanced
