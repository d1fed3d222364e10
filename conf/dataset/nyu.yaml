_target_: expframe.tasks.depth.nyu.Nyu
task: depth
name: nyu
root: null  # holds train/ and val/, with .h5 files at any depth
scale: null  # the files' units a metre; null: 1000 for whole numbers, 1 for floats
max_depth: 10.0
crop: nyu
