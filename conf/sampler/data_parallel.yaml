_target_: expframe.data.samplers.DataParallel
