# Generated scenes, warped, some with a moving object.
_target_: expframe.tasks.dense_matching.warps.ShapeFlow
task: dense_matching
train_samples: 512
eval_samples: 32
size: 64
kinds: [homography, affine, tps]
strength: 0.6
objects: 0.3
perturb: false
seed: 0
