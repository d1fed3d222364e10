"""PDC-Net's model of its own error: a mixture of two Laplace distributions around the flow.

A mixture is (N, 4, H, W): two log variances, then two logits.
"""

import math

import torch
from torch import Tensor, nn

from expframe.models.layers import resize
from expframe.tasks.dense_matching.correlation import WINDOW
from expframe.tasks.dense_matching.decoders import block, scaled

_GLOBAL_SIDE = 16
_SLICE_FEATURES = 6


class UncertaintyHead(nn.Module):
    """Reads each pixel's correlations as a small image of its own, beside other `inputs`. The first
    variance is the least of `variances`, and the second lies between twice that and the largest."""

    def __init__(
        self, inputs: int, scale: float, variances: tuple[float, float], is_global: bool
    ) -> None:
        super().__init__()
        self.variances, self.side = variances, _GLOBAL_SIDE if is_global else WINDOW
        wide, narrow = scaled(scale, 32, 16)
        self.reader = nn.Sequential(
            block(1, wide, padded=False),
            nn.MaxPool2d(2) if is_global else nn.Identity(),
            block(wide, wide, padded=False),
            block(wide, narrow, padded=False),
            nn.Conv2d(narrow, _SLICE_FEATURES, 3),
        )
        self.body = block(_SLICE_FEATURES + inputs, wide) + block(wide, narrow)
        self.last = nn.Conv2d(narrow, 3, 3, padding=1)

    def forward(self, correlation: Tensor, *others: Tensor) -> Tensor:
        count, channels, height, width = correlation.shape
        side = math.isqrt(channels)
        slices = resize(correlation.permute(0, 2, 3, 1).reshape(-1, 1, side, side), [self.side] * 2)
        read = self.reader(slices).reshape(count, height, width, -1).permute(0, 3, 1, 2)
        raw, logits = self.last(self.body(torch.cat([read, *others], 1))).float().split([1, 2], 1)
        least, largest = self.variances
        variance = 2 * least + (largest - 2 * least) * (raw - math.log(largest)).sigmoid()
        return torch.cat([torch.full_like(raw, math.log(least)), variance.log(), logits], dim=1)


def surprise(mixture: Tensor, error: Tensor) -> Tensor:
    """(N, H, W): the negative log likelihood of a flow's error."""
    log_variances, logits = mixture.chunk(2, dim=1)
    distance = error.abs().sum(dim=1, keepdim=True)
    densities = -math.log(2) - log_variances - math.sqrt(2) * distance * (-log_variances / 2).exp()
    return -(logits.log_softmax(dim=1) + densities).logsumexp(dim=1)


def confidence(mixture: Tensor, radius: float = 1) -> Tensor:
    """(N, H, W): the probability that both parts of the error are within `radius`. For a radius and
    a least variance of 1 it cannot exceed 0.573."""
    log_variances, logits = mixture.chunk(2, dim=1)
    within = 1 - (-math.sqrt(2) * radius * (-log_variances / 2).exp()).exp()
    return (logits.softmax(dim=1) * within.square()).sum(dim=1)
