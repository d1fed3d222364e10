"""A sample's fields as tensors. Its boxes are in the pixels of its `frame`, the (width, height) of
the image as it was read. So resizing the image leaves them alone, and evaluation is in the original
pixels."""

import torch
from torch import Tensor

from expframe import Sample
from expframe.data.io.images import size_of

_OBJECT_KEYS = ("boxes", "labels", "crowd", "difficult", "areas")


def frame_of(sample: Sample) -> tuple[int, int]:
    width, height = sample.get("frame") or size_of(sample["image"])
    return width, height


def boxes_of(sample: Sample) -> Tensor:
    return torch.as_tensor(sample["boxes"], dtype=torch.float64).reshape(-1, 4)


def box_scale(sample: Sample) -> Tensor:
    """The factors that take corners from the frame to the image's current size."""
    now, frame = size_of(sample["image"]), frame_of(sample)
    return torch.tensor([now[0] / frame[0], now[1] / frame[1]] * 2, dtype=torch.float64)


def flags_of(sample: Sample, name: str) -> Tensor:
    """`crowd` or `difficult`, which a data set may leave out."""
    return torch.as_tensor(sample.get(name, [False] * len(sample["labels"])), dtype=torch.bool)


def select_objects(sample: Sample, kept: Tensor) -> Sample:
    return sample | {k: torch.as_tensor(sample[k])[kept] for k in _OBJECT_KEYS if k in sample}
