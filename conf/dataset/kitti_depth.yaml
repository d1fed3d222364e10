# KITTI's images with their annotated depth.
_target_: expframe.tasks.depth.kitti.KittiDepth
task: depth
name: kitti_depth
root: null  # holds the raw tree and the annotated tree
train_file: null  # a list of drives or frames, in place of the annotated tree's own split
val_file: null  # the validation split's file, in the form of train_file
test_file: null  # the test split's file, in the form of train_file
all_splits: null  # the name of one list in the root, for every split
cameras: [image_02, image_03]  # the cameras to read, of a drive that is taken whole
scale: 256.0  # the depth files' units a metre
max_depth: 80.0  # metres up to which depth is scored
crop: garg  # the part of the image that is scored: none, garg, eigen, nyu or kitti_benchmark
accept: null  # flaws to go on with, as an error names them
