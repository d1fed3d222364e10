# Posed images from a COLMAP model.
_target_: expframe.data.posed.colmap.Colmap
task: [sparse_matching, dense_matching, depth]
for_task: ${task.name}  # depth gets single views, and any other task pairs
name: colmap
root: null  # holds images/ and sparse/, or a folder with those for each scene
images: images  # the name of a scene's folder of images
train_file: null  # a list of scenes, images or pairs; null: train.txt, or all that is not scored
val_file: null  # the validation split's file, in the form of train_file
test_file: null  # the test split's file, in the form of train_file
val_frames: null  # without lists, so many frames at the end of each scene validate
every: 1  # take only each n-th frame
overlap: [0.1, 0.3, 0.5, 0.7]  # the edges of the bins from which a view's partner is drawn
pairs_per_view: 1  # how many samples each view makes, with a partner for each
max_depth: 1000.0  # up to which the depth task is scored
accept: null  # flaws to go on with, as an error names them
