# The MegaDepth benchmark of 1,500 pairs.
_target_: expframe.matching.benchmarks.MegaDepth1500
task: [sparse_matching, dense_matching]
name: megadepth1500
root: null  # holds the images, and the list of LoFTR or of glue-factory
pairs_file: null  # the list, if it is elsewhere
features_file: null  # HDF5 with your own features
matches_file: null  # HDF5 with matches between those, for model=given_matches
separator: null  # what parts a list's cells: tab, semicolon, comma or space; null: the one that fits
accept: null  # flaws to go on with, as an error names them
