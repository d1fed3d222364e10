_target_: expframe.data.samplers.ShardWindow
window: 16  # the shards that are read at a time
