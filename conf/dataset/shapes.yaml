# Generated scenes: one of eight textured shapes before a textured background.
_target_: expframe.tasks.classification.shapes.Shapes
task: classification
train_samples: 4096
eval_samples: 512
size: 32
seed: 0
