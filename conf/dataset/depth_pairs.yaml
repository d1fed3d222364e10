_target_: expframe.tasks.depth.pairs.DepthPairs
task: depth
name: depth_pairs
root: null  # holds train.txt and val.txt, with "image depth" on each line
train_file: null  # a list under another name
val_file: null
test_file: null
scale: null  # the files' units a metre; null: 1000 for whole numbers, 1 for floats
focal_baseline: null  # for files of disparity: focal length in pixels times baseline in metres
max_depth: 10.0
crop: none
