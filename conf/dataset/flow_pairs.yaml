_target_: expframe.tasks.dense_matching.benchmarks.FlowPairs
task: dense_matching
name: flow_pairs
root: null  # holds train.txt and val.txt, with "target source flow" on each line
train_file: null  # a list under another name
val_file: null
test_file: null
separator: null  # tab, semicolon, comma or space; null: the one that fits
columns: null  # titles or positions, such as {target: 2, source: 1}
accept: null  # flaws to go on with, as an error names them
