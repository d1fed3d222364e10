# ScanNet's posed frames, for training.
_target_: expframe.data.posed.frames.ScanNet
task: [sparse_matching, dense_matching, depth]
for_task: ${task.name}  # depth gets single views, and any other task pairs
name: scannet
root: null  # holds scenes with color/, depth/, pose/ and intrinsic/
intrinsics_file: null  # LoFTR's intrinsics.npz, for scenes without intrinsic/
train_file: null  # a list of scenes, images or pairs; null: train.txt, or all that is not scored
val_file: null  # the validation split's file, in the form of train_file
test_file: null  # the test split's file, in the form of train_file
val_frames: null  # without lists, so many frames at the end of each scene validate
every: 10  # take only each n-th frame
overlap: [0.4, 0.8]  # the edges of the bins from which a view's partner is drawn
pairs_per_view: 1  # how many samples each view makes, with a partner for each
max_depth: 10.0  # up to which the depth task is scored
accept: null  # flaws to go on with, as an error names them
