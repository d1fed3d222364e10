_target_: expframe.tasks.depth.pairs.DepthPairs
task: depth
name: depth_pairs
root: null  # holds train.txt and val.txt, with "image depth" on each line; or rgb/ and depth/
train_file: null  # a list under another name
val_file: null
test_file: null
scale: null  # the files' units a metre; null: floats in metres; by_type: also whole millimetres
focal_baseline: null  # for files of disparity: focal length in pixels times baseline in metres
max_depth: 10.0
crop: none
separator: null  # tab, semicolon, comma or space; null: the one that fits
columns: null  # titles or positions, such as {image: 2, depth: 1}
accept: null  # flaws to go on with, as an error names them
