# Equally many draws from each group, such as a scene.
_target_: expframe.data.samplers.PerGroup
samples: 300  # draws from each group, such as a scene, in an epoch
