# Every sample several times, shuffled.
_target_: expframe.data.samplers.Repeat
times: 2  # how often each sample comes in an epoch
