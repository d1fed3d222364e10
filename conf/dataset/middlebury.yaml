# Middlebury's flow.
_target_: expframe.tasks.dense_matching.benchmarks.Middlebury
task: dense_matching
name: middlebury
root: null  # holds other-data/ and other-gt-flow/
accept: null  # flaws to go on with, as an error names them
