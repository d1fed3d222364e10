"""A sample's boxes are measured in its `frame`, the (width, height) of the image as it was read.
So an image can be resized alone, and evaluation still knows the original pixels."""

import torch
from torch import Tensor

from expframe import Sample
from expframe.data.images import size_of

PER_OBJECT = ("boxes", "labels", "crowd", "difficult", "areas")


def frame_of(sample: Sample) -> tuple[int, int]:
    width, height = sample.get("frame") or size_of(sample["image"])
    return width, height


def boxes_of(sample: Sample) -> Tensor:
    return torch.as_tensor(sample["boxes"], dtype=torch.float64).reshape(-1, 4)


def magnification(sample: Sample) -> Tensor:
    """What takes corners from the frame to the image as it now is."""
    now, frame = size_of(sample["image"]), frame_of(sample)
    return torch.tensor([now[0] / frame[0], now[1] / frame[1]] * 2, dtype=torch.float64)


def flags_of(sample: Sample, name: str) -> Tensor:
    """`crowd` or `difficult`, which a data set may leave out."""
    return torch.as_tensor(sample.get(name, [False] * len(sample["labels"])), dtype=torch.bool)


def with_objects(sample: Sample, kept: Tensor) -> Sample:
    return sample | {key: torch.as_tensor(sample[key])[kept] for key in PER_OBJECT if key in sample}
