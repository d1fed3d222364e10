# HPatches or Oxford's affine set, scored as flow.
_target_: expframe.tasks.dense_matching.benchmarks.HPatchesFlow
task: dense_matching
name: hpatches_flow
root: null  # holds a folder for each sequence
prefix: ""  # read only the sequences whose names begin so; papers take v_
size: null  # the size of both images, such as 240; null: the size of the target
accept: null  # flaws to go on with, as an error names them
