_target_: expframe.tasks.detection.voc.Voc
task: detection
name: voc
root: null  # holds Annotations/, JPEGImages/ and ImageSets/Main/
train_file: null  # a list of image names, in place of ImageSets/Main/train.txt
val_file: null
test_file: null
bad_boxes: drop  # or refuse
one_based: false  # true for the VOC challenges' own data, whose first pixel is (1, 1)
