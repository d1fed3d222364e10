"""Loss terms for depth. Each is taken over one image's measured pixels, and is 0 without any."""

from collections.abc import Mapping

import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor, nn

from expframe import Batch, InputError
from expframe.models.layers import resize
from expframe.utils.constraints import Probability

Output = Tensor | Mapping[str, Tensor]


def depth_of(output: Output) -> Tensor:
    """The depth (N, H, W) in a model's output, which may be a dict with the key `depth`."""
    depth = output.get("depth") if isinstance(output, Mapping) else output
    if isinstance(depth, Tensor) and depth.ndim == 4:
        depth = depth.squeeze(1)
    if not isinstance(depth, Tensor) or depth.ndim != 3:
        raise InputError("A depth model must return (N, H, W), or a dict with that as 'depth'.")
    return depth.float()


def _flatten_pair(output: Output, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The prediction, the target, and the mask of measured pixels; each (N, pixels)."""
    target = batch["depth"]
    prediction = resize(depth_of(output)[:, None], target.shape[1:])
    return prediction.flatten(1), target.flatten(1), target.flatten(1) > 0


def _masked_mean(values: Tensor, valid: Tensor, correction: int = 0) -> Tensor:
    return values.where(valid, 0).sum(dim=1) / (valid.sum(dim=1) - correction).clamp(min=1)


class SmoothL1(nn.Module):
    def __init__(self, beta: PositiveFloat = 1) -> None:
        super().__init__()
        self.beta = beta

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        prediction, target, valid = _flatten_pair(output, batch)
        losses = F.smooth_l1_loss(prediction, target, reduction="none", beta=self.beta)
        return _masked_mean(losses, valid)


class RelativeError(nn.Module):
    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        prediction, target, valid = _flatten_pair(output, batch)
        return _masked_mean((prediction - target).abs() / target.where(valid, 1), valid)


class Scale(nn.Module):
    """A Charbonnier penalty on the mean error."""

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        prediction, target, valid = _flatten_pair(output, batch)
        epsilon = prediction.new_full((), 1e-6)
        mean_error = _masked_mean(prediction - target, valid)
        return (mean_error.square() + epsilon).pow(0.45) - epsilon.pow(0.45)


class ErrorVariance(nn.Module):
    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        prediction, target, valid = _flatten_pair(output, batch)
        error = prediction - target
        deviation = error - _masked_mean(error, valid)[:, None]
        return _masked_mean(deviation.square(), valid, correction=1)


class SiLog(nn.Module):
    """The scale-invariant log error (Eigen et al., 2014), in the form of BTS (Lee et al., 2019)."""

    _LOG_FROM = 0.1
    """Below this many metres the logarithm is extended linearly, so any output has a gradient."""

    def __init__(self, invariance: Probability = 0.85) -> None:
        super().__init__()
        self.invariance = invariance

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        prediction, target, valid = _flatten_pair(output, batch)
        error = (self._log(prediction) - self._log(target)).where(valid, 0)
        count = valid.sum(dim=1)
        mean, mean_square = (x.sum(dim=1) / count.clamp(min=1) for x in (error, error * error))
        variance = mean_square - self.invariance * mean.square()
        return 10 * variance.clamp(min=1e-12).sqrt() * (count > 0)

    def _log(self, depth: Tensor) -> Tensor:
        above = F.threshold(depth, self._LOG_FROM, self._LOG_FROM)
        return above.log().add(depth - above, alpha=1 / self._LOG_FROM)
