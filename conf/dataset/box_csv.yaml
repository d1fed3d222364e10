_target_: expframe.tasks.detection.box_csv.BoxCsv
task: detection
name: box_csv
root: null  # holds images/, and train_labels.csv and val_labels.csv here or one folder down
train_file: null  # a table under another name
val_file: null
test_file: null
bad_boxes: drop  # or refuse
