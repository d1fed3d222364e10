# Keypoints and labels as SGMNet's scripts write them.
_target_: expframe.tasks.sparse_matching.offline_pairs.OfflinePairs
task: sparse_matching
name: offline_pairs
root: null  # SGMNet's dataset_path: train/, valid/ and a folder for each sequence
descriptors: ../desc  # the folder of features (SGMNet's desc_path), absolute or from the root
suffix: _root_1000.hdf5  # how the name of an image's file of features ends
keypoints: 1000  # the most keypoints in an image
accept: null  # flaws to go on with, as an error names them
