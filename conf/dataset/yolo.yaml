_target_: expframe.tasks.detection.yolo.Yolo
task: detection
name: yolo
root: null  # holds the YAML file, images/ and labels/
config_name: null  # of the YAML file, if the root has several
bad_boxes: drop  # or refuse
