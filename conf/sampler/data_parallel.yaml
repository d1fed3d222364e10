# Every sample once, shuffled.
_target_: expframe.data.samplers.DataParallel
