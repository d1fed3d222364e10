_target_: expframe.tasks.${task.name}.shards.Shards
task: [classification, detection, depth]
name: webdataset
format: tar
root: null  # a folder or a URL such as s3://bucket/folder, with train/*.tar and val/*.tar
train_shards: null  # a pattern below the root, such as part-{000..127}.tar; null: by their names
val_shards: null
test_shards: null
image_field: null  # such as left.jpg; null: the usual names
label_field: null  # the class, the boxes' classes or the depth map, such as json.label
accept: null  # flaws to go on with, as an error names them
