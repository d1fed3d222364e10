# Images in a folder for each class, or in a list.
_target_: expframe.tasks.classification.image_folder.ImageFolder
task: classification
name: image_folder
root: null  # holds train/CLASS/... and val/CLASS/...; or only CLASS/..., with data.holdout
train_file: null  # lines of "path class", in place of the split's folder
val_file: null  # the validation split's file, in the form of train_file
test_file: null  # the test split's file, in the form of train_file
separator: null  # what parts a list's cells: tab, semicolon, comma or space; null: the one that fits
columns: null  # titles or positions, such as {path: id, label: 3}
class_case: null  # merge or keep, for names that differ only in case
accept: null  # flaws to go on with, as an error names them
