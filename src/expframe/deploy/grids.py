"""Quantisation schemes: the integer grids to which values are rounded, with ties to even."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

_BINS = 2048
_OUTLIER_FRACTION = 1e-4
_MIN_MOMENTUM = 0.01
_MIN_SCALE = 2.0**-40


@dataclass(frozen=True)
class Scheme:
    kind: Literal["affine", "pact2"]
    weight_bits: int
    activation_bits: int
    per_channel: bool | Literal["depthwise"]
    ranges: Literal["histogram", "min_max"]

    @property
    def weight_levels(self) -> tuple[int, int]:
        half = 2 ** (self.weight_bits - 1)
        return -half, half - 1

    def weight_scale(self, weight: Tensor, is_depthwise: bool, min_scale: Tensor) -> Tensor:
        """A scale for each output channel, or one for all. `min_scale` is per channel."""
        is_per_channel = is_depthwise if self.per_channel == "depthwise" else self.per_channel
        lowest, highest = self.weight_levels
        steps = -lowest if self.kind == "pact2" else highest
        scale = weight.abs().flatten(1).amax(dim=1) / steps
        scale = torch.maximum(scale, min_scale).clamp(min=_MIN_SCALE)
        scale = scale if is_per_channel else scale.amax()
        return _ceil_to_power_of_two(scale) if self.kind == "pact2" else scale

    def activation_grid(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """The scale and the zero point."""
        levels = 2**self.activation_bits
        if self.kind == "pact2":
            is_signed = low < 0
            clip = _ceil_to_power_of_two(torch.maximum(-low, high).clamp(min=2**-20))
            return clip * (1 + is_signed) / levels, (is_signed * (levels // 2)).int()
        scale = (high - low).clamp(min=2**-20) / (levels - 1)
        return scale, (-low / scale).round().int()


@dataclass
class Switches:
    """Flags that all modules of one quantised model share."""

    is_float: bool = False
    are_ranges_frozen: bool = False
    are_statistics_frozen: bool = False


class Quantizer(nn.Module):
    """Fake-quantises an activation. In training it tracks the range, which always includes 0."""

    low: Tensor
    high: Tensor
    batches: Tensor

    def __init__(self, scheme: Scheme, switches: Switches) -> None:
        super().__init__()
        self.scheme, self._switches = scheme, switches
        for name in ("low", "high", "batches"):
            self.register_buffer(name, torch.zeros(()))

    def grid(self) -> tuple[Tensor, Tensor]:
        return self.scheme.activation_grid(self.low, self.high)

    def forward(self, values: Tensor, is_on_grid: bool = False) -> Tensor:
        if self._switches.is_float or is_on_grid:
            return values
        if self.training and not self._switches.are_ranges_frozen:
            self._observe(values.detach())
        highest = 2**self.scheme.activation_bits - 1
        return torch.fake_quantize_per_tensor_affine(values, *self.grid(), 0, highest)

    def _observe(self, values: Tensor) -> None:
        by_histogram = self.scheme.ranges == "histogram"
        low, high = _clipped_range(values) if by_histogram else (values.amin(), values.amax())
        momentum = (1 / self.batches.add_(1)).clamp(min=_MIN_MOMENTUM)
        self.low.lerp_(low.clamp(max=0), momentum)
        self.high.lerp_(high.clamp(min=0), momentum)


def round_straight_through(values: Tensor) -> Tensor:
    """Rounding with the straight-through gradient (Bengio et al., 2013)."""
    return values.detach().round() + (values - values.detach())


def _clipped_range(values: Tensor) -> tuple[Tensor, Tensor]:
    if values.ndim == 4 and min(values.shape[2:]) >= 16:
        values = values[..., ::2, ::2]
    low, high = values.amin(), values.amax()
    width = ((high - low) / _BINS).clamp(min=_MIN_SCALE)
    bins = ((values - low) / width).nan_to_num_().clamp_(0, _BINS - 1).short()
    totals = bins.flatten().bincount(minlength=_BINS).cumsum(0)  # histc is not exact on CUDA
    tail = int(_OUTLIER_FRACTION * values.numel())
    first, last = (totals <= tail).sum(), (totals < values.numel() - tail).sum()
    return low + first * width, low + (last + 1) * width


def _ceil_to_power_of_two(values: Tensor) -> Tensor:
    return values.log2().ceil().exp2()
