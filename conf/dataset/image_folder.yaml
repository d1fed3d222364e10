_target_: expframe.tasks.classification.image_folder.ImageFolder
task: classification
name: image_folder
root: null  # holds train/CLASS/... and val/CLASS/...
train_file: null  # lines of "path class", in place of the split's folder
val_file: null
test_file: null
