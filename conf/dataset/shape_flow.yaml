# Generated scenes, warped, some with a moving object.
_target_: expframe.tasks.dense_matching.warps.ShapeFlow
task: dense_matching
train_samples: 512  # how many samples to generate for training
eval_samples: 32  # how many to generate for validation, and for the test
size: 64  # the side of an image, in pixels
kinds: [homography, affine, tps]  # the warps to draw from: homography, affine, tps (thin-plate spline), affine_tps
strength: 0.6  # at 1, corners move by up to a quarter of the side
objects: 0.3  # the probability of a moving object
perturb: false  # whether to add small elastic changes in a few spots
seed: 0  # chooses what is generated, alike for every seed of a run
