"""A sample's depth map: float32 metres, (H, W), with 0 wherever nothing was measured."""

from typing import Any, TypedDict

import torch
from torch import Tensor

from expframe import InputError, Sample

NO_SURFACE = 10**9  # metres: a renderer marks its background with such a depth


class LabelFormat(TypedDict):
    """How a data set's files store depth, so that `predict` can write theirs alike."""

    units_per_metre: float
    is_whole: bool


def as_depth(values: Any) -> Tensor:
    depth = torch.as_tensor(values, dtype=torch.float32)
    if depth.ndim == 3 and 1 in (depth.shape[0], depth.shape[2]):
        depth = depth[0] if depth.shape[0] == 1 else depth[..., 0]
    if depth.ndim != 2:
        raise InputError(f"A depth map must be (height, width), and is {tuple(depth.shape)}.")
    if depth.numel() and depth.min() >= 0 and depth.max() < NO_SURFACE:  # as it mostly is
        return depth
    return depth.where((depth > 0) & (depth < NO_SURFACE), 0)


def sample_depth(sample: Sample) -> Tensor:
    if "depth" not in sample:
        raise InputError(f"A sample needs a 'depth' in metres, and has {', '.join(sample)}.")
    return as_depth(sample["depth"])
