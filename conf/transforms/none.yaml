# For data sets whose images are tensors already.
train: []
eval: []
