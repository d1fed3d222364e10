"""The loss terms for dense matching."""

import math
from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from expframe import Batch, InputError
from expframe.models.layers import resize
from expframe.tasks.dense_matching.flow import resize_masked_flow, xy_factors
from expframe.tasks.dense_matching.levels import Estimate
from expframe.tasks.dense_matching.uncertainty import mixture_nll
from expframe.utils.constraints import Probability


class MultiScale(nn.Module):
    """Each level's end-point error, or its negative log likelihood if it has a mixture, as the mean
    over valid pixels times the number of all pixels. `level_weights` begin with the coarsest.

    The true flow is downsampled to each level. With `upsample`, which suits sparse flow, each level
    is upsampled to its image instead. A plain flow is one level. Unless there is just one weight,
    its loss is the mean error, which suits any size of image.
    """

    def __init__(
        self,
        level_weights: tuple[NonNegativeFloat, ...] = (0.32, 0.08, 0.02, 0.01),
        upsample: bool = False,
    ) -> None:
        super().__init__()
        self.level_weights, self.upsample = level_weights, upsample

    def forward(self, output: Sequence[Estimate] | Tensor, batch: Batch, step: int) -> Tensor:
        if isinstance(output, Tensor):
            output = [Estimate(output.float(), batch["flow"].shape[2:])]
            if len(self.level_weights) > 1:
                grid = output[0].image_size if self.upsample else output[0].flow.shape[2:]
                return self._level_loss(output[0], batch) / math.prod(grid)
        if len(output) != len(self.level_weights):
            raise InputError(
                f"The model has {len(output)} levels. Give as many level_weights.", "loss"
            )
        levels = zip(self.level_weights, output, strict=True)
        return torch.stack([w * self._level_loss(level, batch) for w, level in levels]).sum(0)

    def _level_loss(self, estimate: Estimate, batch: Batch) -> Tensor:
        grid = estimate.image_size if self.upsample else estimate.flow.shape[2:]
        cells, valid = resize_masked_flow(batch["flow"], batch["valid"], grid)
        truth = cells * xy_factors(estimate.image_size, cells) / xy_factors(grid, cells)
        error = resize(estimate.flow, grid) - truth
        if estimate.mixture is None:
            losses = (error.square().sum(dim=1) + 1e-12).sqrt()
        else:
            losses = mixture_nll(resize(estimate.mixture, grid), error)
        valid_share = valid.sum(dim=(1, 2)).clamp(min=1) / valid[0].numel()
        return losses.where(valid, 0).sum(dim=(1, 2)) / valid_share


class Iterations(nn.Module):
    """RAFT's loss: the L1 error after each iteration, which counts `decay` times as much as the
    next. It is a mean over all pixels, with 0 where the flow is unknown or over `max_flow`."""

    def __init__(self, decay: Probability = 0.8, max_flow: PositiveFloat = 400) -> None:
        super().__init__()
        self.decay, self.max_flow = decay, max_flow

    def forward(self, output: Sequence[Tensor], batch: Batch, step: int) -> Tensor:
        truth = batch["flow"]
        counts = (batch["valid"] & (truth.norm(dim=1) < self.max_flow))[:, None]
        errors = [(flow - truth).abs().where(counts, 0).mean(dim=(1, 2, 3)) for flow in output]
        return torch.stack([self.decay**n * e for n, e in enumerate(reversed(errors))]).sum(dim=0)
