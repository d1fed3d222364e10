# What a hub classifier's own processor does, and in training a flip.
size: null  # the model's own
train:
  - {_target_: expframe.data.transforms.RandomFlip, horizontal: 0.5, vertical: 0.0}
  - {_target_: expframe.models.hub_transforms.AsPublished, name: "${model.name}"}
  - {_target_: expframe.data.transforms.Normalize, mean: null, std: null}
eval:
  - {_target_: expframe.models.hub_transforms.AsPublished, name: "${model.name}"}
  - {_target_: expframe.data.transforms.Normalize, mean: null, std: null}
