_target_: expframe.tasks.dense_matching.benchmarks.FlowPairs
task: dense_matching
name: flow_pairs
root: null  # holds train.txt and val.txt, with "target source flow" on each line
train_file: null  # a list under another name
val_file: null
test_file: null
