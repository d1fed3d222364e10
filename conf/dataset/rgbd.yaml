# Posed frames of a depth camera, as in 7-Scenes.
_target_: expframe.data.posed.frames.RgbdFrames
task: [sparse_matching, dense_matching, depth]
for_task: ${task.name}  # depth gets single views, and any other task pairs
name: rgbd
root: null  # holds folders with NAME.color.jpg, NAME.depth.png and NAME.pose.txt
scale: 1000.0  # the depth files' units a metre
intrinsics: null  # [fx, fy, cx, cy]; null: from camera-intrinsics.txt
color_intrinsics: null  # those of the images, if they are not registered to the depth
train_file: null  # a list of scenes, images or pairs; null: train.txt, or all that is not scored
val_file: null  # the validation split's file, in the form of train_file
test_file: null  # the test split's file, in the form of train_file
val_frames: null  # without lists, so many frames at the end of each scene validate
every: 1  # take only each n-th frame
overlap: [0.2, 0.4, 0.6, 0.8]  # the edges of the bins from which a view's partner is drawn
pairs_per_view: 1  # how many samples each view makes, with a partner for each
max_depth: 10.0  # up to which the depth task is scored
accept: null  # flaws to go on with, as an error names them
