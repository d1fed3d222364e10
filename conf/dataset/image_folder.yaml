_target_: expframe.tasks.classification.image_folder.ImageFolder
task: classification
name: image_folder
root: null  # holds train/CLASS/... and val/CLASS/...
train_file: null  # lines of "path class", in place of the split's folder
val_file: null
test_file: null
separator: null  # tab, semicolon, comma or space; null: the one that fits
columns: null  # titles or positions, such as {path: id, label: 3}
class_case: null  # merge or keep, for names that differ only in case
accept: null  # flaws to go on with, as an error names them
