# Equally many draws of each class.
_target_: expframe.data.samplers.Balanced
