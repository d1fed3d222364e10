_target_: expframe.tasks.detection.coco.Coco
task: detection
name: coco
root: null  # holds annotations/instances_{train,val}2017.json, train2017/ and val2017/
train_file: null  # an annotation file under another name
val_file: null
test_file: null
bad_boxes: drop  # or refuse
