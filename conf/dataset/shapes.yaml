# Generated scenes: one of eight textured shapes before a textured background.
_target_: expframe.tasks.classification.shapes.Shapes
task: classification
train_samples: 4096  # how many samples to generate for training
eval_samples: 512  # how many to generate for validation, and for the test
size: 32  # the side of an image, in pixels
seed: 0  # chooses what is generated, alike for every seed of a run
