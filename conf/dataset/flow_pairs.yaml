# Any pairs of images with their flow.
_target_: expframe.tasks.dense_matching.benchmarks.FlowPairs
task: dense_matching
name: flow_pairs
root: null  # holds train.txt and val.txt, with "target source flow" on each line
train_file: null  # a list under another name
val_file: null  # the validation split's file, in the form of train_file
test_file: null  # the test split's file, in the form of train_file
separator: null  # what parts a list's cells: tab, semicolon, comma or space; null: the one that fits
columns: null  # titles or positions, such as {target: 2, source: 1}
accept: null  # flaws to go on with, as an error names them
