# Pairs with a homography, in the layout of HPatches or Oxford's affine set.
_target_: expframe.matching.pairs.HPatches
task: [sparse_matching, dense_matching]
name: hpatches
root: null  # holds a folder for each sequence
prefix: ""  # read only the sequences whose names begin so, such as v_
features_file: null  # HDF5 with your own features
matches_file: null  # HDF5 with matches between those, for model=given_matches
accept: null  # flaws to go on with, as an error names them
