# Generated scenes, each seen under several homographies.
_target_: expframe.tasks.sparse_matching.homographies.ShapePairs
task: sparse_matching
train_scenes: 128
eval_scenes: 16
size: 96
keypoints: 96
views: 4
seed: 0
