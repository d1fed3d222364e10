_target_: expframe.data.samplers.AspectRatio
bounds: [1.0]  # of width over height, between the groups
