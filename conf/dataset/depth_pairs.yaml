# Any images with their depth maps.
_target_: expframe.tasks.depth.pairs.DepthPairs
task: depth
name: depth_pairs
root: null  # holds train.txt and val.txt, with "image depth" on each line; or rgb/ and depth/
train_file: null  # a list under another name
val_file: null  # the validation split's file, in the form of train_file
test_file: null  # the test split's file, in the form of train_file
scale: null  # the files' units a metre; null: floats in metres; by_type: also whole millimetres
focal_baseline: null  # for files of disparity: focal length in pixels times baseline in metres
max_depth: 10.0  # metres up to which depth is scored
crop: none  # the part of the image that is scored: none, garg, eigen, nyu or kitti_benchmark
separator: null  # what parts a list's cells: tab, semicolon, comma or space; null: the one that fits
columns: null  # titles or positions, such as {image: 2, depth: 1}
accept: null  # flaws to go on with, as an error names them
