# Generated scenes: a few textured shapes, each with its box.
_target_: expframe.tasks.detection.shapes.ShapeBoxes
task: detection
train_samples: 1024  # how many samples to generate for training
eval_samples: 128  # how many to generate for validation, and for the test
size: 64  # the side of an image, in pixels
min_shapes: 0  # the fewest shapes in a scene
max_shapes: 3  # the most shapes in a scene
seed: 0  # chooses what is generated, alike for every seed of a run
