# Boxes in a CSV table.
_target_: expframe.tasks.detection.box_csv.BoxCsv
task: detection
name: box_csv
root: null  # holds images/, and train_labels.csv and val_labels.csv here or one folder down
train_file: null  # a table under another name
val_file: null  # the validation split's file, in the form of train_file
test_file: null  # the test split's file, in the form of train_file
bad_boxes: null  # null: stop for impossible boxes; drop: go on without them; refuse: stop for any
separator: null  # what parts a list's cells: tab, semicolon, comma or space; null: the one that fits
columns: null  # titles or positions, such as {path: image, xmin: 2}
class_case: null  # merge or keep, for names that differ only in case
accept: null  # flaws to go on with, as an error names them
