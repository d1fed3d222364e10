_target_: expframe.tasks.depth.kitti.KittiDepth
task: depth
name: kitti_depth
root: null  # holds the raw tree and the annotated tree
train_file: null  # a list of drives or frames, in place of the annotated tree's own split
val_file: null
test_file: null
all_splits: null  # the name of one list in the root, for every split
cameras: [image_02, image_03]  # of a drive that is taken whole
scale: 256.0
max_depth: 80.0
crop: garg
accept: null  # flaws to go on with, as an error names them
