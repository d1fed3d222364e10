_target_: expframe.tasks.sparse_matching.benchmarks.HPatches
task: sparse_matching
name: hpatches
root: null  # holds a folder for each sequence
prefix: ""  # of the sequences to read, such as v_
features_file: null  # HDF5 with your own features
accept: null  # flaws to go on with, as an error names them
