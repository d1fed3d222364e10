# FlyingChairs.
_target_: expframe.tasks.dense_matching.rendered.FlyingChairs
task: dense_matching
name: flying_chairs
root: null  # holds data/ and FlyingChairs_train_val.txt
accept: null  # flaws to go on with, as an error names them
