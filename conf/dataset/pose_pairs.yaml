# Any pairs of images with their relative pose.
_target_: expframe.matching.pairs.PosePairs
task: [sparse_matching, dense_matching]
name: pose_pairs
root: null  # holds pairs_with_gt.txt and the images
pairs_file: null  # the list, if it is elsewhere
features_file: null  # HDF5 with your own features
matches_file: null  # HDF5 with matches between those, for model=given_matches
separator: null  # what parts a list's cells: tab, semicolon, comma or space; null: the one that fits
accept: null  # flaws to go on with, as an error names them
