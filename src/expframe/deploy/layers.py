"""Convolutions and linear layers on integer grids, with BatchNorm folded in.

They hold no weights: each call is given the float model's own.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from expframe.deploy.grids import Quantizer, Switches, rounded

_LARGEST_BIAS = 2**30  # it shares an int32 with the sum of products


class Norm(NamedTuple):
    """The arguments of a BatchNorm."""

    weight: Tensor | None
    bias: Tensor | None
    mean: Tensor
    variance: Tensor
    momentum: float
    epsilon: float

    @property
    def gain(self) -> Tensor:
        return (self.variance + self.epsilon).rsqrt() * (1 if self.weight is None else self.weight)

    def __call__(self, values: Tensor, is_live: bool) -> Tensor:
        own = (self.mean, self.variance, self.weight, self.bias)
        return F.batch_norm(values, *own, is_live, self.momentum, self.epsilon)


class Integers(NamedTuple):
    """Whole numbers, in tensors of floats."""

    weight: Tensor
    weight_scale: Tensor
    bias: Tensor
    bias_scale: Tensor


class LoneNorm(nn.Module):
    """A BatchNorm that no layer directly precedes. It stays in float."""

    def __init__(self, switches: Switches) -> None:
        super().__init__()
        self._switches = switches

    def forward(self, values: Tensor, *norm: object) -> Tensor:
        is_live = self.training and not self._switches.are_statistics_frozen
        return Norm._make(norm)(values, is_live)


class Layer(nn.Module):
    def __init__(
        self,
        name: str,
        operation: Callable[[Tensor, Tensor, Tensor | None], Tensor],
        shape: torch.Size,
        source: Quantizer,
        switches: Switches,
    ) -> None:
        super().__init__()
        self.name, self.operation, self._switches = name, operation, switches
        self.channel_axis = 1 if len(shape) > 2 else -1
        self._is_depthwise = len(shape) > 2 and shape[1] == 1
        self._source = (source,)  # in a tuple, since the graph has registered it already
        self.correction = nn.Parameter(torch.zeros(shape[0]), requires_grad=False)
        """Added to the bias, against the shift of the mean that rounding causes."""

    @property
    def source(self) -> Quantizer:
        return self._source[0]

    def forward(self, values: Tensor, weight: Tensor, bias: Tensor | None, *rest: object) -> Tensor:
        norm = Norm._make(rest) if rest else None
        if self._switches.is_float:
            return self.operation(values, *_folded(weight, bias, norm))
        own = self.integers(weight, bias, *rest)
        on_grid = own.weight * _by_channel(own.weight_scale, weight)
        if norm is None or not self.training or self._switches.are_statistics_frozen:
            return self.operation(values, on_grid, own.bias * own.bias_scale)
        # The statistics still move: the fold is undone, and the norm applied to the batch.
        gain = _by_channel(norm.gain.detach(), weight)
        unfolded = torch.where(gain.abs() > 1e-12, on_grid.detach() / gain, weight.detach())
        return norm(self.operation(values, unfolded + (weight - weight.detach()), bias), True)

    def integers(self, weight: Tensor, bias: Tensor | None, *rest: object) -> Integers:
        weight, bias = _folded(weight, bias, Norm._make(rest) if rest else None)
        bias, scheme, input_scale = (
            bias + self.correction,
            self.source.scheme,
            self.source.grid()[0],
        )
        with torch.no_grad():  # a channel whose weights are all but zero may still have a bias
            least = bias.abs() / (input_scale * _LARGEST_BIAS)
            scale = scheme.weight_scale(weight, self._is_depthwise, least)
        exact = weight / _by_channel(scale, weight)
        levels = exact.detach().round().clamp(*scheme.weight_levels) + (exact - exact.detach())
        return Integers(levels, scale, rounded(bias / (scale * input_scale)), scale * input_scale)


def _folded(weight: Tensor, bias: Tensor | None, norm: Norm | None) -> tuple[Tensor, Tensor]:
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    if norm is None:
        return weight, bias
    gain, shift = norm.gain, 0 if norm.bias is None else norm.bias
    return weight * _by_channel(gain, weight), (bias - norm.mean) * gain + shift


def _by_channel(values: Tensor, weight: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (weight.ndim - 1))
