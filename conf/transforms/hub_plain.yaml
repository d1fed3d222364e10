# A hub classifier's own processor, with no augmentation.
size: null  # the model's own
train:
  - {_target_: expframe.models.hub_transforms.AsPublished, name: "${model.name}"}
  - {_target_: expframe.data.transforms.Normalize, mean: null, std: null}
eval: ${.train}
