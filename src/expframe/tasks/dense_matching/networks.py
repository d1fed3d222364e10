"""GLU-Net (Truong et al., CVPR 2020) and PDC-Net (CVPR 2021), without GOCor.

Two levels look at the images shrunk to `low_size`, and two at their own size. Images are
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
from expframe.tasks.dense_matching.alignment import fit_homography, followed_by
from expframe.tasks.dense_matching.decoders import Decoder, FlowUpsampler
from expframe.tasks.dense_matching.flow import per_axis, resize_images, warp
from expframe.tasks.dense_matching.levels import Estimate, GlobalLevel, LocalLevel, Style
from expframe.tasks.dense_matching.uncertainty import UncertaintyHead, confidence

LowSize = Annotated[int, Field(ge=32, multiple_of=16)]
Prediction = dict[str, Tensor]
"""`flow` (N, 2, H, W), and perhaps a `confidence` (N, H, W)."""


class _CoarseToFine(nn.Module):
    def __init__(
        self,
        backbone: str,
        pretrained: bool,
        options: dict[str, Any] | None,
        freeze_backbone_norms: bool,
        low_size: int,
        max_side: int | None,
        style: Style,
        train_size: int,
    ) -> None:
        super().__init__()
        self.low_size, self.max_side, self.style = low_size, max_side, style
        self.freeze_backbone_norms = freeze_backbone_norms
        # timm gives VGG's maps before their pooling, and the papers take them after it.
        self.pools = backbone.startswith("vgg")
        strides = [2, 4, 8] if self.pools else [4, 8, 16]
        self.backbone = Backbone(backbone, pretrained, strides, options=options)
        self.level4 = GlobalLevel(style, low_size // 16, low_size**2)
        self.level3 = LocalLevel(style, low_size**2, refines=True)
        self.level2 = LocalLevel(style, train_size**2, refines=False)
        self.level1 = LocalLevel(style, train_size**2, refines=True, hints=2)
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
        third = self.level3(*small[8], _moved(fourth, low, small[8][0], self.upsample4))
        second = third
        for factor in self._bridges(size):
            maps = [F.avg_pool2d(m, factor, ceil_mode=True) if factor > 1 else m for m in large[8]]
            second = self.level2(*maps, _moved(second, size, maps[0]))
        prior = _moved(second, size, large[4][0], self.upsample2)
        first = self.level1(*large[4], replace(prior, features=self.hints(second.features)))
        return [fourth, third, second, first]

    def estimate(self, target: Tensor, source: Tensor) -> Prediction:
        """At the target's own size."""
        height, width = target.shape[2:]
        finest = _moved(self(target, source)[-1], (height, width), target)
        return {"flow": finest.flow} | self._certainty(finest)

    def _certainty(self, estimate: Estimate) -> Prediction:
        return {}

    def _working_size(self, height: int, width: int) -> tuple[int, int]:
        limit = math.inf if self.training or self.max_side is None else self.max_side
        shrinkage = min(1, limit / max(height, width))
        rows, columns = (max(self.low_size, int(n * shrinkage) // 8 * 8) for n in (height, width))
        return rows, columns

    def _bridges(self, size: Sequence[int]) -> list[int]:
        """By how much level 2's maps are shrunk in each of its turns."""
        return [1]

    def _pyramid(
        self, target: Tensor, source: Tensor, size: Sequence[int]
    ) -> dict[int, list[Tensor]]:
        """Both images' maps, by stride."""
        maps = self.backbone(torch.cat([resize_images(target, size), resize_images(source, size)]))
        maps = [F.max_pool2d(features, 2) if self.pools else features for features in maps]
        pairs = target.shape[0]  # `chunk` cannot be exported with a free batch size
        return {s: [m[:pairs], m[pairs:]] for s, m in zip((4, 8, 16), maps, strict=True)}


def _moved(
    estimate: Estimate,
    image_size: tuple[int, int],
    grid: Tensor,
    upsampler: nn.Module | None = None,
) -> Estimate:
    """Onto another grid, and into the pixels of another image size."""
    flow = upsampler(estimate.flow) if upsampler else estimate.flow
    units = per_axis(image_size, flow) / per_axis(estimate.image_size, flow)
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
        if isinstance(module, Decoder | UncertaintyHead):  # each begins by changing little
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
    ) -> None:
        style = Style(width, is_probabilistic=False, matching_start=matching_start)
        super().__init__(
            backbone,
            pretrained,
            options,
            freeze_backbone_norms,
            low_size,
            max_side,
            style,
            low_size,
        )

    def _bridges(self, size: Sequence[int]) -> list[int]:
        """Adaptive resolution: for a large image, inference climbs to level 2 in steps."""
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
    ) -> None:
        style = Style(
            width, is_probabilistic=True, matching_start=matching_start, min_variance=min_variance
        )
        super().__init__(
            backbone,
            pretrained,
            options,
            freeze_backbone_norms,
            low_size,
            max_side,
            style,
            train_size,
        )
        self.confidence_radius, self.inference = confidence_radius, inference
        if inference != "direct":
            self.not_exportable = "OpenCV fits its homography. Add model.inference=direct"

    def estimate(self, target: Tensor, source: Tensor) -> Prediction:
        if self.inference == "direct":
            return super().estimate(target, source)
        height, width = target.shape[2:]
        first = _moved(self(target, source)[-1], (height, width), target)
        assert first.mixture is not None
        matrices = list(map(fit_homography, first.flow, confidence(first.mixture)))
        aligned = warp(source, followed_by(torch.zeros_like(first.flow), matrices))
        second = super().estimate(target, aligned)
        return second | {"flow": followed_by(second["flow"], matrices)}

    def _certainty(self, estimate: Estimate) -> Prediction:
        assert estimate.mixture is not None
        return {"confidence": confidence(estimate.mixture, self.confidence_radius)}
