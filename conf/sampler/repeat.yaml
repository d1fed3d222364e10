_target_: expframe.data.samplers.Repeat
times: 2
