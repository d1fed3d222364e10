# KITTI's flow, of 2012 or 2015.
_target_: expframe.tasks.dense_matching.benchmarks.KittiFlow
task: dense_matching
name: kitti_flow
root: null  # holds training/
variant: null  # occ scores all pixels, and noc those that are not hidden; null: the first that is there
accept: null  # flaws to go on with, as an error names them
