_target_: expframe.tasks.detection.labelme.Labelme
task: detection
name: labelme
root: null  # holds the images and their JSON files, or train/ and val/ with those
train_file: null  # a list of image names, in place of the split's folder
val_file: null
test_file: null
bad_boxes: null  # null: stop for impossible boxes; drop: go on without them; refuse: stop for any
class_case: null  # merge or keep, for names that differ only in case
accept: null  # flaws to go on with, as an error names them
