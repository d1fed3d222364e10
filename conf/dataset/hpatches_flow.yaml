_target_: expframe.tasks.dense_matching.benchmarks.HPatchesFlow
task: dense_matching
name: hpatches_flow
root: null  # holds a folder for each sequence
prefix: ""  # of the sequences to read; papers take v_
size: null  # of both images, such as 240; null: the size of the target
accept: null  # flaws to go on with, as an error names them
