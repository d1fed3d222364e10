_target_: expframe.tasks.dense_matching.benchmarks.KittiFlow
task: dense_matching
name: kitti_flow
root: null  # holds training/
variant: null  # occ or noc; null: the first that is there
accept: null  # flaws to go on with, as an error names them
