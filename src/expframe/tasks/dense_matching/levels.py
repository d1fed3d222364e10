"""The levels of the pyramid. Each refines the flow so far from two feature maps.

Flow is stored in pixels of the level's input image. A decoder reads it in eighths of the image size
and predicts a correction in feature-map cells, so its values are near 1 at any size.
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
    l2_normalize,
    local_correlation,
    mutually_filtered,
)
from expframe.tasks.dense_matching.flow import pixel_grid, warp, xy_factors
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
    def cell_size(self) -> Tensor:
        return xy_factors(self.image_size, self.flow) / xy_factors(self.flow.shape[2:], self.flow)

    def normalized(self, flow: Tensor) -> Tensor:
        return 8 * flow / xy_factors(self.image_size, flow)


@dataclass(frozen=True)
class LevelSettings:
    """What the levels of one network have in common. `scale` multiplies their widths."""

    scale: float
    is_probabilistic: bool
    matching_start: bool
    min_variance: float = 1

    def prepare_features(self, target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
        """With `matching_start`, centres and normalises them, so that correlations are cosines."""
        if not self.matching_start:
            return target, source
        mean = (target.mean(dim=(2, 3), keepdim=True) + source.mean(dim=(2, 3), keepdim=True)) / 2
        length = math.sqrt(target.shape[1])
        return l2_normalize(target - mean) * length, l2_normalize(source - mean) * length

    def uncertainty_head(
        self, inputs: int, max_variance: float, is_global: bool = False
    ) -> UncertaintyHead | None:
        if not self.is_probabilistic:
            return None
        return UncertaintyHead(inputs, self.scale, (self.min_variance, max_variance), is_global)


class GlobalLevel(nn.Module):
    def __init__(self, settings: LevelSettings, side: int, max_variance: float) -> None:
        super().__init__()
        self.settings = settings
        build = decoders.residual_decoder if settings.is_probabilistic else decoders.mapping_decoder
        self.decoder = build(side**2 + 2, settings.scale)
        channels = self.decoder.channels
        self.uncertainty = settings.uncertainty_head(channels, max_variance, is_global=True)

    def forward(self, target: Tensor, source: Tensor, image_size: tuple[int, int]) -> Estimate:
        cosines = global_correlation(*self.settings.prepare_features(target, source))
        grid, side = pixel_grid(cosines), cosines.shape[2]
        initial = torch.zeros_like(cosines[:, :2])  # the flow in cells
        if self.settings.matching_start:
            weights = (_START_TEMPERATURE * cosines).softmax(dim=1)
            initial = torch.einsum("nshw,cs->nchw", weights, grid.flatten(1)).float() - grid
        filtered = l2_normalize(mutually_filtered(cosines))
        features, output = self.decoder(torch.cat([filtered, initial], 1))
        if self.settings.matching_start:
            cells = initial + output
        else:  # the decoder predicts positions in [-1, 1]
            cells = (output + 1) * (side - 1) / 2 - grid
        mixture = None
        if self.uncertainty is not None:
            mixture = self.uncertainty(l2_normalize(cosines.relu()), features)
        return Estimate(cells * image_size[0] / side, image_size, mixture)


class LocalLevel(nn.Module):
    """`hints` is the number of feature channels that the level before it passes on."""

    def __init__(
        self, settings: LevelSettings, max_variance: float, refines: bool, hints: int = 0
    ) -> None:
        super().__init__()
        self.settings = settings
        inputs = WINDOW**2 + 2 + hints  # a flow has 2 channels, and a mixture 4
        if settings.is_probabilistic:
            self.decoder = decoders.residual_decoder(inputs + 4, settings.scale)
        else:
            self.decoder = decoders.dense_decoder(inputs, settings.scale)
        self.uncertainty = settings.uncertainty_head(self.decoder.channels + 4 + 2, max_variance)
        refiner_inputs = self.decoder.channels + (2 if settings.is_probabilistic else 0)
        self.refiner = decoders.refiner(refiner_inputs, settings.scale) if refines else None

    def forward(self, target: Tensor, source: Tensor, prior: Estimate) -> Estimate:
        """`prior` is the coarser level's estimate, resized to this level's grid."""
        target, source = self.settings.prepare_features(target, source)
        correlation = local_correlation(target, warp(source, prior.flow / prior.cell_size))
        correlation = F.leaky_relu(correlation, decoders.LEAKY_SLOPE)
        known = [t for t in (prior.normalized(prior.flow), prior.mixture) if t is not None]
        hints = [] if prior.features is None else [prior.features]
        features, correction = self.decoder(torch.cat([correlation, *known, *hints], dim=1))
        flow, evidence = prior.flow + correction * prior.cell_size, features
        if self.refiner is not None:
            if self.settings.is_probabilistic:
                refined, correction = self.refiner(torch.cat([features, prior.normalized(flow)], 1))
                evidence = features + refined
            else:
                _, correction = self.refiner(features)
            flow = flow + correction * prior.cell_size
        mixture = self.uncertainty(correlation, evidence, *known) if self.uncertainty else None
        return Estimate(flow, prior.image_size, mixture, features)
