# Generated scenes: a few textured shapes, each with its box.
_target_: expframe.tasks.detection.shapes.ShapeBoxes
task: detection
train_samples: 1024
eval_samples: 128
size: 64
min_shapes: 0
max_shapes: 3
seed: 0
