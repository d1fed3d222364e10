# NYU Depth v2 in HDF5 files.
_target_: expframe.tasks.depth.nyu.Nyu
task: depth
name: nyu
root: null  # holds train/ and val/, with .h5 files at any depth
scale: null  # the files' units a metre; null: floats in metres; by_type: also whole millimetres
max_depth: 10.0  # metres up to which depth is scored
crop: nyu  # the part of the image that is scored: none, garg, eigen, nyu or kitti_benchmark
accept: null  # flaws to go on with, as an error names them
