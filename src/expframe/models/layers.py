"""Small parts of convolutional networks."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn


def conv_bn_relu(
    inputs: int,
    outputs: int,
    kernel: int = 1,
    *,
    stride: int = 1,
    padding: int | None = None,
    dilation: int = 1,
    groups: int = 1,
) -> nn.Sequential:
    """Convolution, BatchNorm and ReLU. The default padding keeps the size."""
    padding = dilation * (kernel // 2) if padding is None else padding
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resizes (N, C, H, W) bilinearly to `size`, which is (height, width)."""
    if tuple(maps.shape[-2:]) == tuple(size):
        return maps
    return F.interpolate(maps, tuple(size), mode="bilinear", align_corners=False)


def resize_map(values: Tensor, size: Sequence[int]) -> Tensor:
    """`resize` for a single map (H, W)."""
    return resize(values[None, None], size)[0, 0]
