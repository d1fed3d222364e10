_target_: expframe.data.samplers.PerGroup
samples: 300  # of each group, such as a scene, in an epoch
