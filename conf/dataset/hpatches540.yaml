# The HPatches benchmark of 540 pairs.
_target_: expframe.matching.benchmarks.HPatches540
task: [sparse_matching, dense_matching]
name: hpatches540
root: null  # holds a folder for each sequence
features_file: null  # HDF5 with your own features
matches_file: null  # HDF5 with matches between those, for model=given_matches
accept: null  # flaws to go on with, as an error names them
