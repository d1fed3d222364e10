# Tar shards, on a disk or in an object store.
_target_: expframe.tasks.${task.name}.shards.Shards
task: [classification, detection, depth]
name: webdataset
format: tar  # the kind of file; set by the choice
root: null  # a folder or a URL such as s3://bucket/folder, with train/*.tar and val/*.tar
train_shards: null  # a pattern below the root, such as part-{000..127}.tar; null: by their names
val_shards: null  # the validation split's pattern, in the form of train_shards
test_shards: null  # the test split's pattern, in the form of train_shards
image_field: null  # the field or column that holds the image; null: one of the usual names
label_field: null  # the field with the class, the boxes' classes or the depth map; null: a usual name
accept: null  # flaws to go on with, as an error names them
