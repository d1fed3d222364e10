# Shapes in labelme's JSON files, as boxes.
_target_: expframe.tasks.detection.labelme.Labelme
task: detection
name: labelme
root: null  # holds the images and their JSON files, or train/ and val/ with those
train_file: null  # a list of image names, in place of the split's folder
val_file: null  # the validation split's file, in the form of train_file
test_file: null  # the test split's file, in the form of train_file
bad_boxes: null  # null: stop for impossible boxes; drop: go on without them; refuse: stop for any
class_case: null  # merge or keep, for names that differ only in case
accept: null  # flaws to go on with, as an error names them
