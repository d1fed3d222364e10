_target_: expframe.tasks.sparse_matching.offline_pairs.OfflinePairs
task: sparse_matching
name: offline_pairs
root: null  # SGMNet's dataset_path: train/, valid/ and a folder for each sequence
descriptors: ../desc  # its desc_path, absolute or from the root
suffix: _root_1000.hdf5
keypoints: 1000
accept: null  # flaws to go on with, as an error names them
