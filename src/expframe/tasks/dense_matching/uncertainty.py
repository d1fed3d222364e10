"""PDC-Net's uncertainty: a mixture of two Laplace distributions around the predicted flow.

A mixture is (N, 4, H, W): two log variances, then two logits.
"""

import math

import torch
from torch import Tensor, nn

from expframe.models.layers import resize
from expframe.tasks.dense_matching.correlation import WINDOW
from expframe.tasks.dense_matching.decoders import conv_block, scale_widths

_GLOBAL_SIDE = 16
_SLICE_FEATURES = 6


class UncertaintyHead(nn.Module):
    """Predicts the mixture from each pixel's correlations, read as a small image, and from `inputs`
    more channels. `variances` is (min, max): the first variance is fixed at min, and the second
    lies between 2 min and max."""

    def __init__(
        self, inputs: int, scale: float, variances: tuple[float, float], is_global: bool
    ) -> None:
        super().__init__()
        self.variances, self.side = variances, _GLOBAL_SIDE if is_global else WINDOW
        wide, narrow = scale_widths(scale, 32, 16)
        self.reader = nn.Sequential(
            conv_block(1, wide, padded=False),
            nn.MaxPool2d(2) if is_global else nn.Identity(),
            conv_block(wide, wide, padded=False),
            conv_block(wide, narrow, padded=False),
            nn.Conv2d(narrow, _SLICE_FEATURES, 3),
        )
        self.body = conv_block(_SLICE_FEATURES + inputs, wide) + conv_block(wide, narrow)
        self.last = nn.Conv2d(narrow, 3, 3, padding=1)

    def forward(self, correlation: Tensor, *others: Tensor) -> Tensor:
        count, channels, height, width = correlation.shape
        side = math.isqrt(channels)
        slices = resize(correlation.permute(0, 2, 3, 1).reshape(-1, 1, side, side), [self.side] * 2)
        encoded = self.reader(slices).reshape(count, height, width, -1).permute(0, 3, 1, 2)
        features = self.body(torch.cat([encoded, *others], dim=1))
        raw, logits = self.last(features).float().split([1, 2], dim=1)
        smallest, largest = self.variances
        variance = 2 * smallest + (largest - 2 * smallest) * (raw - math.log(largest)).sigmoid()
        return torch.cat([torch.full_like(raw, math.log(smallest)), variance.log(), logits], dim=1)


def mixture_nll(mixture: Tensor, error: Tensor) -> Tensor:
    """(N, H, W): the negative log likelihood of a flow's error."""
    log_variances, logits = mixture.chunk(2, dim=1)
    distance = error.abs().sum(dim=1, keepdim=True)
    densities = -math.log(2) - log_variances - math.sqrt(2) * distance * (-log_variances / 2).exp()
    return -(logits.log_softmax(dim=1) + densities).logsumexp(dim=1)


def confidence(mixture: Tensor, radius: float = 1) -> Tensor:
    """(N, H, W): the probability that the error in both x and y is within `radius`. With a radius
    and a minimum variance of 1 it cannot exceed 0.573."""
    log_variances, logits = mixture.chunk(2, dim=1)
    within = 1 - (-math.sqrt(2) * radius * (-log_variances / 2).exp()).exp()
    return (logits.softmax(dim=1) * within.square()).sum(dim=1)
