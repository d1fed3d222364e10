# Mild changes, which keep the cues for absolute depth. Depth models normalise the images themselves.
size: [240, 320]
train:
  - {_target_: expframe.tasks.depth.transforms.RandomRotation, degrees: 2.5, probability: 0.5}
  - {_target_: expframe.tasks.depth.transforms.RandomScale, zoom: [1.0, 1.3], probability: 0.7, keep_aspect: true, as_approach: true}
  - {_target_: expframe.tasks.depth.transforms.RandomFlip}
  - {_target_: expframe.data.transforms.ColorJitter, brightness: 0.25, contrast: 0.25, saturation: 0.25}
eval:
  - {_target_: expframe.tasks.depth.transforms.Resize}
