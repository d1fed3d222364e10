# Every sample once, in batches of upright or of wide images.
_target_: expframe.data.samplers.AspectRatio
bounds: [1.0]  # the ratios of width to height that part the groups
