# Boxes in COCO's JSON format.
_target_: expframe.tasks.detection.coco.Coco
task: detection
name: coco
root: null  # holds annotations/instances_{train,val}2017.json, train2017/ and val2017/
train_file: null  # an annotation file under another name
val_file: null  # the validation split's file, in the form of train_file
test_file: null  # the test split's file, in the form of train_file
bad_boxes: null  # null: stop for impossible boxes; drop: go on without them; refuse: stop for any
keep_parents: false  # true: a category that only groups others is a class too
class_case: null  # merge or keep, for names that differ only in case
accept: null  # flaws to go on with, as an error names them
