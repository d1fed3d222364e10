_target_: expframe.matching.pairs.HPatches
task: [sparse_matching, dense_matching]
name: hpatches
root: null  # holds a folder for each sequence
prefix: ""  # of the sequences to read, such as v_
features_file: null  # HDF5 with your own features
matches_file: null  # HDF5 with matches between those, for model=given_matches
accept: null  # flaws to go on with, as an error names them
