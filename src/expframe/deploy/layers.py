"""Fake-quantised convolutions and linear layers, with BatchNorm folded in.

They hold no weights: each call is given the float model's.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from expframe.deploy.grids import Quantizer, Switches, round_straight_through

_MAX_BIAS = 2**30  # it shares an int32 with the sum of products


class _Norm(NamedTuple):
    """The arguments of a BatchNorm call."""

    weight: Tensor | None
    bias: Tensor | None
    mean: Tensor
    variance: Tensor
    momentum: float
    epsilon: float

    @property
    def gain(self) -> Tensor:
        return (self.variance + self.epsilon).rsqrt() * (1 if self.weight is None else self.weight)

    @property
    def is_frozen(self) -> bool:
        given = [parameter for parameter in (self.weight, self.bias) if parameter is not None]
        return bool(given) and not any(parameter.requires_grad for parameter in given)

    def __call__(self, values: Tensor, use_batch_statistics: bool) -> Tensor:
        tensors = (self.mean, self.variance, self.weight, self.bias)
        return F.batch_norm(values, *tensors, use_batch_statistics, self.momentum, self.epsilon)


class IntegerWeights(NamedTuple):
    """A layer's quantised weight and bias, as whole numbers in float tensors, and their scales."""

    weight: Tensor
    weight_scale: Tensor
    bias: Tensor
    bias_scale: Tensor


class UnfoldedBatchNorm(nn.Module):
    """A BatchNorm that no layer directly precedes. It stays in float."""

    def __init__(self, switches: Switches) -> None:
        super().__init__()
        self._switches = switches

    def forward(self, values: Tensor, *norm: object) -> Tensor:
        is_frozen = (made := _Norm._make(norm)).is_frozen or self._switches.are_statistics_frozen
        return made(values, use_batch_statistics=self.training and not is_frozen)


class QuantizedLayer(nn.Module):
    """A convolution or linear layer. `source` is the quantiser of its input."""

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
        self._source = (source,)  # in a tuple, so that it does not become a submodule twice
        self.correction = nn.Parameter(torch.zeros(shape[0]), requires_grad=False)
        """Added to the bias, to cancel the shift of the mean that rounding causes."""

    @property
    def source(self) -> Quantizer:
        return self._source[0]

    def forward(
        self, values: Tensor, weight: Tensor, bias: Tensor | None, *norm_args: object
    ) -> Tensor:
        norm = _Norm._make(norm_args) if norm_args else None
        if self._switches.is_float:
            return self.operation(values, *_fold_norm(weight, bias, norm))
        integers = self.integers(weight, bias, *norm_args)
        dequantized = integers.weight * _per_channel(integers.weight_scale, weight)
        is_frozen = not self.training or self._switches.are_statistics_frozen
        if norm is None or norm.is_frozen or is_frozen:
            return self.operation(values, dequantized, integers.bias * integers.bias_scale)
        # BatchNorm is still training: unfold it from the rounded weight, and apply it to the batch.
        gain = _per_channel(norm.gain.detach(), weight)
        unfolded = torch.where(gain.abs() > 1e-12, dequantized.detach() / gain, weight.detach())
        return norm(self.operation(values, unfolded + (weight - weight.detach()), bias), True)

    def integers(self, weight: Tensor, bias: Tensor | None, *norm_args: object) -> IntegerWeights:
        weight, bias = _fold_norm(weight, bias, _Norm._make(norm_args) if norm_args else None)
        bias = bias + self.correction
        scheme, input_scale = self.source.scheme, self.source.grid()[0]
        with torch.no_grad():  # a channel whose weights are all but zero may still have a bias
            min_scale = bias.abs() / (input_scale * _MAX_BIAS)
            scale = scheme.weight_scale(weight, self._is_depthwise, min_scale)
        unrounded = weight / _per_channel(scale, weight)
        levels = unrounded.detach().round().clamp(*scheme.weight_levels)
        levels = levels + (unrounded - unrounded.detach())
        bias_scale = scale * input_scale
        return IntegerWeights(levels, scale, round_straight_through(bias / bias_scale), bias_scale)


def _fold_norm(weight: Tensor, bias: Tensor | None, norm: _Norm | None) -> tuple[Tensor, Tensor]:
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    if norm is None:
        return weight, bias
    gain, shift = norm.gain, 0 if norm.bias is None else norm.bias
    return weight * _per_channel(gain, weight), (bias - norm.mean) * gain + shift


def _per_channel(values: Tensor, weight: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (weight.ndim - 1))
