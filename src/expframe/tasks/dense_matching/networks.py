"""GLU-Net (Truong et al., CVPR 2020) and PDC-Net (CVPR 2021), without GOCor.

Two levels look at the images shrunk to `low_size`, and two at full size. Images are
(N, 3, H, W), RGB in 0..1.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from expframe.models.backbone import Backbone
from expframe.models.layers import resize
from expframe.tasks.dense_matching.decoders import Decoder, FlowUpsampler
from expframe.tasks.dense_matching.flow import (
    apply_homographies,
    fit_homography,
    resize_images,
    warp,
    xy_factors,
)
from expframe.tasks.dense_matching.levels import Estimate, GlobalLevel, LevelSettings, LocalLevel
from expframe.tasks.dense_matching.uncertainty import UncertaintyHead, confidence

_STRIDES = [4, 8, 16]

LowSize = Annotated[int, Field(ge=32, multiple_of=16)]
Prediction = dict[str, Tensor]
"""`flow` (N, 2, H, W), and perhaps a `confidence` (N, H, W)."""


def _build_backbone(
    name: str, pretrained: bool, options: dict[str, Any] | None, channels: int
) -> Backbone:
    # timm gives VGG's maps before their pooling, which `_CoarseToFine` then applies.
    strides = [2, 4, 8] if name.startswith("vgg") else _STRIDES
    return Backbone(name, pretrained, strides, options=options, channels=channels)


class _CoarseToFine(nn.Module):
    def __init__(
        self,
        backbone: Backbone,
        freeze_backbone_norms: bool,
        low_size: int,
        max_side: int | None,
        settings: LevelSettings,
        train_size: int,
    ) -> None:
        super().__init__()
        self.low_size, self.max_side = low_size, max_side
        self.freeze_backbone_norms = freeze_backbone_norms
        self.backbone, self.pools = backbone, backbone.strides != _STRIDES
        self.level4 = GlobalLevel(settings, low_size // 16, low_size**2)
        self.level3 = LocalLevel(settings, low_size**2, refines=True)
        self.level2 = LocalLevel(settings, train_size**2, refines=False)
        self.level1 = LocalLevel(settings, train_size**2, refines=True, hints=2)
        self.upsample4, self.upsample2 = FlowUpsampler(), FlowUpsampler()
        self.hints = nn.ConvTranspose2d(self.level2.decoder.channels, 2, 4, stride=2, padding=1)
        for level in (self.level4, self.level3, self.level2, self.level1):
            _initialise(level)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.freeze_backbone_norms)
        return self

    def forward(self, target: Tensor, source: Tensor) -> list[Estimate]:
        """The four levels' estimates, from the coarsest."""
        low, size = (self.low_size, self.low_size), self._working_size(*target.shape[2:])
        small = self._pyramid(target, source, low)
        large = small if size == low else self._pyramid(target, source, size)

        fourth = self.level4(*small[16], low)
        third = self.level3(*small[8], _resize_estimate(fourth, low, small[8][0], self.upsample4))
        second = third
        for factor in self._pooling_factors(size):
            maps = [F.avg_pool2d(m, factor, ceil_mode=True) if factor > 1 else m for m in large[8]]
            second = self.level2(*maps, _resize_estimate(second, size, maps[0]))
        prior = _resize_estimate(second, size, large[4][0], self.upsample2)
        first = self.level1(*large[4], replace(prior, features=self.hints(second.features)))
        return [fourth, third, second, first]

    def estimate(self, target: Tensor, source: Tensor) -> Prediction:
        """The flow at the target's size."""
        height, width = target.shape[2:]
        finest = _resize_estimate(self(target, source)[-1], (height, width), target)
        return {"flow": finest.flow} | self._confidence(finest)

    def _confidence(self, estimate: Estimate) -> Prediction:
        return {}

    def _working_size(self, height: int, width: int) -> tuple[int, int]:
        limit = math.inf if self.training or self.max_side is None else self.max_side
        scale = min(1, limit / max(height, width))
        rows, columns = (max(self.low_size, int(n * scale) // 8 * 8) for n in (height, width))
        return rows, columns

    def _pooling_factors(self, size: Sequence[int]) -> list[int]:
        """Level 2 runs once for each of these, on feature maps pooled by that factor."""
        return [1]

    def _pyramid(
        self, target: Tensor, source: Tensor, size: Sequence[int]
    ) -> dict[int, list[Tensor]]:
        """Both images' maps, by stride."""
        maps = self.backbone(torch.cat([resize_images(target, size), resize_images(source, size)]))
        maps = [F.max_pool2d(features, 2) if self.pools else features for features in maps]
        pairs = target.shape[0]  # `chunk` cannot be exported with a free batch size
        return {s: [m[:pairs], m[pairs:]] for s, m in zip(_STRIDES, maps, strict=True)}


def _resize_estimate(
    estimate: Estimate,
    image_size: tuple[int, int],
    grid: Tensor,
    upsampler: nn.Module | None = None,
) -> Estimate:
    """Resizes an estimate to `grid`'s resolution, with its flow in pixels of `image_size`."""
    flow = upsampler(estimate.flow) if upsampler else estimate.flow
    units = xy_factors(image_size, flow) / xy_factors(estimate.image_size, flow)
    mixture = None if estimate.mixture is None else resize(estimate.mixture, grid.shape[2:])
    return Estimate(resize(flow, grid.shape[2:]) * units, image_size, mixture)


@torch.no_grad()
def _initialise(level: nn.Module) -> None:
    for module in level.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
            if module.bias is not None:
                module.bias.zero_()
    for module in level.modules():
        if isinstance(module, Decoder | UncertaintyHead):  # start with small corrections
            module.last.weight *= 0.1


class GluNet(_CoarseToFine):
    """`width` multiplies the decoders' widths. `max_side` limits the size at which inference works.

    With `matching_start`, which is not in the paper and lets a short training work, correlations
    are cosines of centred features, and the coarsest level corrects their soft arg-max.
    """

    def __init__(
        self,
        backbone: str = "vgg16",
        pretrained: bool = False,
        options: dict[str, Any] | None = None,
        freeze_backbone_norms: bool = True,
        low_size: LowSize = 256,
        max_side: PositiveInt | None = None,
        width: PositiveFloat = 1,
        matching_start: bool = False,
        image_channels: PositiveInt = 3,
    ) -> None:
        settings = LevelSettings(width, is_probabilistic=False, matching_start=matching_start)
        encoder = _build_backbone(backbone, pretrained, options, image_channels)
        super().__init__(encoder, freeze_backbone_norms, low_size, max_side, settings, low_size)

    def _pooling_factors(self, size: Sequence[int]) -> list[int]:
        """Adaptive resolution: at inference, a large image goes through level 2 several times."""
        extra = 0 if self.training else max(0, round(math.log2(max(size) / self.low_size / 3)))
        return [2**n for n in range(extra, -1, -1)]


class PdcNet(_CoarseToFine):
    """With `GluNet`'s arguments. `min_variance` and `train_size` squared bound the variances. With
    `inference=homography`, the source is aligned by the confident matches of a first pass, and
    matched again."""

    def __init__(
        self,
        backbone: str = "vgg16",
        pretrained: bool = False,
        options: dict[str, Any] | None = None,
        freeze_backbone_norms: bool = True,
        low_size: LowSize = 256,
        max_side: PositiveInt | None = None,
        width: PositiveFloat = 1,
        matching_start: bool = False,
        train_size: Annotated[int, Field(ge=2)] = 520,
        min_variance: Annotated[float, Field(gt=0, le=1)] = 1,
        confidence_radius: PositiveFloat = 1,
        inference: Literal["direct", "homography"] = "direct",
        image_channels: PositiveInt = 3,
    ) -> None:
        settings = LevelSettings(
            width, is_probabilistic=True, matching_start=matching_start, min_variance=min_variance
        )
        encoder = _build_backbone(backbone, pretrained, options, image_channels)
        super().__init__(encoder, freeze_backbone_norms, low_size, max_side, settings, train_size)
        self.confidence_radius, self.inference = confidence_radius, inference

    def estimate(self, target: Tensor, source: Tensor) -> Prediction:
        if self.inference == "direct":
            return super().estimate(target, source)
        height, width = target.shape[2:]
        first = _resize_estimate(self(target, source)[-1], (height, width), target)
        assert first.mixture is not None
        matrices = list(map(fit_homography, first.flow, confidence(first.mixture)))
        aligned = warp(source, apply_homographies(torch.zeros_like(first.flow), matrices))
        second = super().estimate(target, aligned)
        return second | {"flow": apply_homographies(second["flow"], matrices)}

    def _confidence(self, estimate: Estimate) -> Prediction:
        assert estimate.mixture is not None
        return {"confidence": confidence(estimate.mixture, self.confidence_radius)}
