"""A layout says which rank holds which part of the model, and how gradients are summed."""
