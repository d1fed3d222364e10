# MegaDepth's posed images, for training.
_target_: expframe.data.posed.megadepth.MegaDepth
task: [sparse_matching, dense_matching, depth]
for_task: ${task.name}  # depth gets single views, and any other task pairs
name: megadepth
root: null  # holds Undistorted_SfM/, the depth maps and the scene files
scene_info: scene_info  # the folder of the scene files, absolute or from the root
train_file: null  # a list of scenes, images or pairs; null: train.txt, or all that is not scored
val_file: null  # the validation split's file, in the form of train_file
test_file: null  # the test split's file, in the form of train_file
val_frames: null  # without lists, so many frames at the end of each scene validate
every: 1  # take only each n-th frame
overlap: [0.1, 0.3, 0.5, 0.7]  # the edges of the bins from which a view's partner is drawn
pairs_per_view: 1  # how many samples each view makes, with a partner for each
max_depth: 1000.0  # up to which the depth task is scored
accept: null  # flaws to go on with, as an error names them
