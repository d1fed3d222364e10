# Generated scenes: shapes before a receding floor, in a haze.
_target_: expframe.tasks.depth.shapes.ShapeDepth
task: depth
train_samples: 1024  # how many samples to generate for training
eval_samples: 128  # how many to generate for validation, and for the test
size: 64  # the side of an image, in pixels
missing: 0.1  # the share of pixels without depth
seed: 0  # chooses what is generated, alike for every seed of a run
