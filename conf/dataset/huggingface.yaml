_target_: expframe.tasks.${task.name}.shards.Shards
task: [classification, detection, depth]
name: huggingface
format: tables
root: null  # a folder or a URL such as hf://datasets/OWNER/NAME, with Parquet or Arrow files
train_shards: null  # a pattern below the root, such as data/extra-*.parquet; null: by their names
val_shards: null
test_shards: null
image_field: null  # a column; null: the usual names
label_field: null  # the class, the boxes' classes or the depth map, such as fine_label
accept: null  # flaws to go on with, as an error names them
