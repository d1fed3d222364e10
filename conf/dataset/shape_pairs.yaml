# Generated scenes, each seen under several homographies.
_target_: expframe.tasks.sparse_matching.homographies.ShapePairs
task: sparse_matching
train_scenes: 128  # how many scenes to generate for training
eval_scenes: 16  # how many to generate for validation, and for the test
size: 96  # the side of an image, in pixels
keypoints: 96  # the most keypoints in an image
views: 4  # fixed views of a scene, whose features are cached; null: new ones every time
seed: 0  # chooses what is generated, alike for every seed of a run
