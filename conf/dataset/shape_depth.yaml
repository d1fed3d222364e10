# Generated scenes: shapes before a receding floor, in a haze.
_target_: expframe.tasks.depth.shapes.ShapeDepth
task: depth
train_samples: 1024
eval_samples: 128
size: 64
missing: 0.1  # the share of pixels without depth
seed: 0
