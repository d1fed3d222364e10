"""Loss terms for depth. Each is taken over one image's measured pixels, and is 0 without any."""

from collections.abc import Mapping
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from expframe import Batch, InputError
from expframe.models.layers import resize

Output = Tensor | Mapping[str, Tensor]


def depth_of(output: Output) -> Tensor:
    """(N, H, W). A model with several outputs gives a dict."""
    depth = output.get("depth") if isinstance(output, Mapping) else output
    if isinstance(depth, Tensor) and depth.ndim == 4:
        depth = depth.squeeze(1)
    if not isinstance(depth, Tensor) or depth.ndim != 3:
        raise InputError("A depth model must return (N, H, W), or a dict with that as 'depth'.")
    return depth.float()


def _compared(output: Output, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The prediction, the target, and where that was measured; each (N, pixels)."""
    target = batch["depth"]
    prediction = resize(depth_of(output)[:, None], target.shape[1:])
    return prediction.flatten(1), target.flatten(1), target.flatten(1) > 0


def _mean(values: Tensor, valid: Tensor, lost_degrees: int = 0) -> Tensor:
    return values.where(valid, 0).sum(dim=1) / (valid.sum(dim=1) - lost_degrees).clamp(min=1)


class SmoothL1(nn.Module):
    def __init__(self, beta: PositiveFloat = 1) -> None:
        super().__init__()
        self.beta = beta

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        prediction, target, valid = _compared(output, batch)
        return _mean(F.smooth_l1_loss(prediction, target, reduction="none", beta=self.beta), valid)


class RelativeError(nn.Module):
    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        prediction, target, valid = _compared(output, batch)
        return _mean((prediction - target).abs() / target.where(valid, 1), valid)


class Scale(nn.Module):
    """A Charbonnier penalty on the mean error."""

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        prediction, target, valid = _compared(output, batch)
        floor = prediction.new_tensor(1e-6)
        return (_mean(prediction - target, valid).square() + floor).pow(0.45) - floor.pow(0.45)


class ErrorVariance(nn.Module):
    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        prediction, target, valid = _compared(output, batch)
        error = prediction - target
        return _mean((error - _mean(error, valid)[:, None]).square(), valid, lost_degrees=1)


class SiLog(nn.Module):
    """The scale-invariant log error (Eigen et al., 2014), in the form of BTS (Lee et al., 2019)."""

    _NEAREST = 0.1
    """Below this many metres the logarithm goes on as its tangent, so any output has a gradient."""

    def __init__(self, invariance: Annotated[float, Field(ge=0, le=1)] = 0.85) -> None:
        super().__init__()
        self.invariance = invariance

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        prediction, target, valid = _compared(output, batch)
        error = self._log(prediction) - self._log(target)
        spread = _mean(error.square(), valid) - self.invariance * _mean(error, valid).square()
        return 10 * spread.clamp(min=1e-12).sqrt() * valid.any(dim=1)

    def _log(self, depth: Tensor) -> Tensor:
        tangent = depth / self._NEAREST - 1 + depth.new_tensor(self._NEAREST).log()
        return torch.where(depth < self._NEAREST, tangent, depth.clamp(min=self._NEAREST).log())
