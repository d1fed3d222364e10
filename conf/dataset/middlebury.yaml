_target_: expframe.tasks.dense_matching.benchmarks.Middlebury
task: dense_matching
name: middlebury
root: null  # holds other-data/ and other-gt-flow/
