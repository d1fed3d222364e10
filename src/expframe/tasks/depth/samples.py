"""A sample's depth map: float32 metres, (H, W), with 0 wherever nothing was measured."""

from typing import Any

import torch
from torch import Tensor

from expframe import InputError, Sample


def as_depth(values: Any) -> Tensor:
    depth = torch.as_tensor(values, dtype=torch.float32)
    if depth.ndim == 3 and 1 in (depth.shape[0], depth.shape[2]):
        depth = depth[0] if depth.shape[0] == 1 else depth[..., 0]
    if depth.ndim != 2:
        raise InputError(f"A depth map must be (height, width), and is {tuple(depth.shape)}.")
    if depth.numel() and depth.min() >= 0 and depth.max() < torch.inf:  # as it mostly is
        return depth
    return depth.nan_to_num(nan=0, posinf=0, neginf=0).relu_()


def sample_depth(sample: Sample) -> Tensor:
    if "depth" not in sample:
        raise InputError(f"A sample needs a 'depth' in metres, and has {', '.join(sample)}.")
    return as_depth(sample["depth"])
