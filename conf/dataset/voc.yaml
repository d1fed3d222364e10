# Boxes in Pascal VOC's XML files.
_target_: expframe.tasks.detection.voc.Voc
task: detection
name: voc
root: null  # holds Annotations/, JPEGImages/ and ImageSets/Main/
train_file: null  # a list of image names, in place of ImageSets/Main/train.txt
val_file: null  # the validation split's file, in the form of train_file
test_file: null  # the test split's file, in the form of train_file
bad_boxes: null  # null: stop for impossible boxes; drop: go on without them; refuse: stop for any
one_based: null  # whether the first pixel is (1, 1); null: as each file's <database> says
class_case: null  # merge or keep, for names that differ only in case
accept: null  # flaws to go on with, as an error names them
