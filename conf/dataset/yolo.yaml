# Boxes in YOLO's text files.
_target_: expframe.tasks.detection.yolo.Yolo
task: detection
name: yolo
root: null  # holds images/, labels/, and a YAML file, obj.names or classes.txt
config_name: null  # the name of the YAML file, if the root has several
bad_boxes: null  # null: stop for impossible boxes; drop: go on without them; refuse: stop for any
class_case: null  # merge or keep, for names that differ only in case
accept: null  # flaws to go on with, as an error names them
