"""A sample's boxes and flags as tensors."""

import numpy as np
import torch
from torch import Tensor

from expframe import Sample
from expframe.data.fields import Array, move_boxes


def boxes_of(sample: Sample) -> Tensor:
    return torch.as_tensor(sample["boxes"], dtype=torch.float64).reshape(-1, 4)


def in_frame(boxes: Tensor, from_frame: Array | None) -> Tensor:
    """Boxes of the transformed image, in the pixels of the image as it was read."""
    if from_frame is None:
        return boxes
    moved = move_boxes(boxes.cpu().numpy(), np.linalg.inv(from_frame))
    return torch.from_numpy(moved.round(9)).to(boxes.dtype)  # whole numbers come back whole


def flags_of(sample: Sample, name: str) -> Tensor:
    """`crowd` or `difficult`, which a data set may leave out."""
    return torch.as_tensor(sample.get(name, [False] * len(sample["labels"])), dtype=torch.bool)
