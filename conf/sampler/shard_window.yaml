# Every sample once, shuffled within a few files at a time.
_target_: expframe.data.samplers.ShardWindow
window: 16  # the shards that are read at a time
