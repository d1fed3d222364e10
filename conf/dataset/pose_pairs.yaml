_target_: expframe.tasks.sparse_matching.benchmarks.PosePairs
task: sparse_matching
name: pose_pairs
root: null  # holds pairs_with_gt.txt and the images
pairs_file: null  # the list, if it is elsewhere
features_file: null  # HDF5 with your own features
separator: null  # tab, semicolon, comma or space; null: the one that fits
accept: null  # flaws to go on with, as an error names them
