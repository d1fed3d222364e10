# Parquet or Arrow files, on a disk, the hub or an object store.
_target_: expframe.tasks.${task.name}.shards.Shards
task: [classification, detection, depth]
name: huggingface
format: tables  # the kind of file; set by the choice
root: null  # a folder or a URL such as hf://datasets/OWNER/NAME, with Parquet or Arrow files
train_shards: null  # a pattern below the root, such as data/extra-*.parquet; null: by their names
val_shards: null  # the validation split's pattern, in the form of train_shards
test_shards: null  # the test split's pattern, in the form of train_shards
image_field: null  # the field or column that holds the image; null: one of the usual names
label_field: null  # the column with the class, the boxes' classes or the depth map; null: a usual name
accept: null  # flaws to go on with, as an error names them
