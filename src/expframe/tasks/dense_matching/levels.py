"""One level of the pyramid: from two feature maps, and the estimate so far, to a better one.

Flow is kept in the pixels of the image that the level looks at. A network reads it in eighths of
that image and corrects it in cells, so its numbers are near 1 at any size.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from expframe.tasks.dense_matching import decoders
from expframe.tasks.dense_matching.correlation import (
    WINDOW,
    global_correlation,
    local_correlation,
    mutually_filtered,
    unit_length,
)
from expframe.tasks.dense_matching.flow import per_axis, pixel_grid, warp
from expframe.tasks.dense_matching.uncertainty import UncertaintyHead

_START_TEMPERATURE = 20


@dataclass(frozen=True)
class Estimate:
    flow: Tensor
    """(N, 2, h, w), in the pixels of an image of `image_size`."""
    image_size: tuple[int, int]
    mixture: Tensor | None = None
    features: Tensor | None = None

    @property
    def cell(self) -> Tensor:
        return per_axis(self.image_size, self.flow) / per_axis(self.flow.shape[2:], self.flow)

    def readable(self, flow: Tensor) -> Tensor:
        return 8 * flow / per_axis(self.image_size, flow)


@dataclass(frozen=True)
class Style:
    """What the levels of one network have in common."""

    scale: float
    is_probabilistic: bool
    matching_start: bool
    min_variance: float = 1

    def prepared(self, target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
        """For a matching start, centred and of one length, so that products are sharp cosines."""
        if not self.matching_start:
            return target, source
        mean = (target.mean(dim=(2, 3), keepdim=True) + source.mean(dim=(2, 3), keepdim=True)) / 2
        length = math.sqrt(target.shape[1])
        return unit_length(target - mean) * length, unit_length(source - mean) * length


class GlobalLevel(nn.Module):
    def __init__(self, style: Style, side: int, max_variance: float) -> None:
        super().__init__()
        self.style = style
        build = decoders.residual_decoder if style.is_probabilistic else decoders.mapping_decoder
        self.decoder = build(side**2 + 2, style.scale)
        self.uncertainty = (
            UncertaintyHead(
                self.decoder.channels,
                style.scale,
                (style.min_variance, max_variance),
                is_global=True,
            )
            if style.is_probabilistic
            else None
        )

    def forward(self, target: Tensor, source: Tensor, image_size: tuple[int, int]) -> Estimate:
        cosines = global_correlation(*self.style.prepared(target, source))
        grid, side = pixel_grid(cosines), cosines.shape[2]
        guess = torch.zeros_like(cosines[:, :2])  # as cells
        if self.style.matching_start:
            shares = (_START_TEMPERATURE * cosines).softmax(dim=1)
            guess = torch.einsum("nshw,cs->nchw", shares, grid.flatten(1)).float() - grid
        features, output = self.decoder(
            torch.cat([unit_length(mutually_filtered(cosines)), guess], 1)
        )
        cells = (
            guess + output if self.style.matching_start else (output + 1) * (side - 1) / 2 - grid
        )
        mixture = (
            self.uncertainty(unit_length(cosines.relu()), features) if self.uncertainty else None
        )
        return Estimate(cells * image_size[0] / side, image_size, mixture)


class LocalLevel(nn.Module):
    def __init__(self, style: Style, max_variance: float, refines: bool, hints: int = 0) -> None:
        super().__init__()
        self.style = style
        inputs = WINDOW**2 + 2 + hints
        if style.is_probabilistic:
            self.decoder = decoders.residual_decoder(inputs + 4, style.scale)
            self.uncertainty: UncertaintyHead | None = UncertaintyHead(
                self.decoder.channels + 4 + 2,
                style.scale,
                (style.min_variance, max_variance),
                is_global=False,
            )
        else:
            self.decoder, self.uncertainty = decoders.dense_decoder(inputs, style.scale), None
        refined = self.decoder.channels + 2 * style.is_probabilistic
        self.refiner = decoders.refiner(refined, style.scale) if refines else None

    def forward(self, target: Tensor, source: Tensor, prior: Estimate) -> Estimate:
        """`prior` is on this level's grid already."""
        target, source = self.style.prepared(target, source)
        correlation = local_correlation(target, warp(source, prior.flow / prior.cell))
        correlation = F.leaky_relu(correlation, decoders.SLOPE)
        known = [prior.readable(prior.flow), *([] if prior.mixture is None else [prior.mixture])]
        hints = [] if prior.features is None else [prior.features]
        features, correction = self.decoder(torch.cat([correlation, *known, *hints], dim=1))
        flow, evidence = prior.flow + correction * prior.cell, features
        if self.refiner is not None:
            is_probabilistic = self.style.is_probabilistic
            inputs = (
                torch.cat([features, prior.readable(flow)], 1) if is_probabilistic else features
            )
            refined, correction = self.refiner(inputs)
            flow = flow + correction * prior.cell
            evidence = features + refined if is_probabilistic else features
        mixture = self.uncertainty(correlation, evidence, *known) if self.uncertainty else None
        return Estimate(flow, prior.image_size, mixture, features)
