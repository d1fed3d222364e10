# What the processor of a hub detector or depth network does, and in training a flip. These models
# normalise the images themselves.
size: null  # the model's own
train:
  - {_target_: expframe.data.transforms.RandomFlip, horizontal: 0.5, vertical: 0.0}
  - {_target_: expframe.models.hub_transforms.AsPublished, name: "${model.name}"}
eval:
  - {_target_: expframe.models.hub_transforms.AsPublished, name: "${model.name}"}
