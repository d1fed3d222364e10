"""Single-shot detectors (Liu et al., ECCV 2016). Images are (N, 3, H, W), RGB in 0..1."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from expframe import InputError
from expframe.data.transforms import Size, height_and_width
from expframe.models.backbone import Backbone
from expframe.models.layers import conv_bn_relu, resize
from expframe.tasks.detection.default_boxes import Level, decode, default_boxes
from expframe.tasks.detection.suppression import Detections, NonMaxSuppression
from expframe.utils.constraints import Probability


class SingleShot(nn.Module):
    """Heads on a list of feature maps. `num_classes` does not count the background."""

    def __init__(
        self,
        features: nn.Module,
        channels: Sequence[int],
        levels: Sequence[Level],
        num_classes: int,
        suppression: NonMaxSuppression,
    ) -> None:
        super().__init__()
        self.features, self.levels, self.suppression = features, tuple(levels), suppression
        self.box_heads, self.class_heads = (
            nn.ModuleList(
                nn.Conv2d(inputs, values * len(level.shapes), 3, padding=1)
                for inputs, level in zip(channels, levels, strict=True)
            )
            for values in (4, num_classes + 1)
        )
        for name, weight in self.named_parameters():
            if weight.ndim > 1 and not name.startswith("features.backbone."):
                nn.init.xavier_uniform_(weight)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """`offsets` (N, 4, D), `logits` (N, 1 + classes, D) with the background first, and the
        `defaults` (D, 4) to which they belong."""
        if not isinstance(images, Tensor):
            raise InputError(
                "SSD needs the images of a batch in one size. Resize them without keep_aspect.",
                "transforms",
            )
        maps = self.features(images)
        offsets, logits = [], []
        by_level = zip(self.levels, maps, self.box_heads, self.class_heads, strict=True)
        for level, features, box_head, class_head in by_level:
            boxes = len(level.shapes) * features.shape[2] * features.shape[3]
            offsets.append(box_head(features).reshape(images.shape[0], -1, boxes))
            logits.append(class_head(features).reshape(images.shape[0], -1, boxes))
        grids = tuple(tuple(features.shape[2:]) for features in maps)
        # An exported size is a symbol, which cannot be looked up.
        lay_out = default_boxes.__wrapped__ if torch.compiler.is_exporting() else default_boxes
        return {
            "offsets": torch.cat(offsets, dim=2),
            "logits": torch.cat(logits, dim=2),
            "defaults": lay_out(self.levels, grids, tuple(images.shape[2:]), images.device),
        }

    def detect(self, images: Tensor) -> list[Detections]:
        return self.suppression(*self.candidates(images))

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Every box (N, D, 4) as corners in pixels, and its scores (N, classes, D)."""
        output = self(images)
        height, width = images.shape[2:]
        corners = decode(output["offsets"].float().mT, output["defaults"])
        scores = output["logits"].float().softmax(dim=1)[:, 1:]
        return corners * torch.tensor([width, height] * 2, device=corners.device), scores


class _Features(nn.Module):
    """A backbone's feature maps and coarser ones from extra blocks, through an optional FPN."""

    def __init__(self, backbone: Backbone, extras: Sequence[nn.Module], pyramid: nn.Module) -> None:
        super().__init__()
        self.backbone, self.extras, self.pyramid = backbone, nn.ModuleList(extras), pyramid

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.backbone(images)
        for extra in self.extras:
            maps.append(extra(maps[-1]))
        mixed: list[Tensor] = self.pyramid(maps)
        return mixed


class _Pyramid(nn.Module):
    """A feature pyramid network (Lin et al., CVPR 2017)."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(conv_bn_relu(inputs, width) for inputs in channels)
        self.blends = nn.ModuleList(conv_bn_relu(width, width, 3) for _ in channels)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        summed = [lateral(features) for lateral, features in zip(self.laterals, maps, strict=True)]
        for n in reversed(range(len(maps) - 1)):
            summed[n] = summed[n] + resize(summed[n + 1], summed[n].shape[2:])
        return [blend(features) for blend, features in zip(self.blends, summed, strict=True)]


def _extra_block(inputs: int, middle: int, outputs: int, halve: bool = True) -> nn.Sequential:
    stride, padding = (2, 1) if halve else (1, 0)
    bottleneck = conv_bn_relu(inputs, middle)
    return bottleneck + conv_bn_relu(middle, outputs, 3, stride=stride, padding=padding)


_SSD300_CHANNELS = {
    "resnet18": (256, 512, 512, 256, 256, 128),
    "resnet34": (256, 512, 512, 256, 256, 256),
    **dict.fromkeys(("resnet50", "resnet101", "resnet152"), (1024, 512, 512, 256, 256, 256)),
}
_SSD300_LEVELS = (
    Level(step=8, size=21, next_size=45, ratios=(2,)),
    Level(step=16, size=45, next_size=99, ratios=(2, 3)),
    Level(step=32, size=99, next_size=153, ratios=(2, 3)),
    Level(step=64, size=153, next_size=207, ratios=(2, 3)),
    Level(step=100, size=207, next_size=261, ratios=(2,)),
    Level(step=300, size=261, next_size=315, ratios=(2,)),
)


class SSD300(SingleShot):
    """NVIDIA's SSD300 v1.1: a ResNet up to its third stage, which keeps a stride of 8."""

    def __init__(
        self,
        num_classes: PositiveInt,
        backbone: str = "resnet50",
        pretrained: bool = False,
        image_size: Size = 300,
        min_score: Probability = 0.05,
        nms_iou: Probability = 0.5,
        max_detections: PositiveInt = 200,
        image_channels: PositiveInt = 3,
    ) -> None:
        if (channels := _SSD300_CHANNELS.get(backbone.partition(".")[0])) is None:
            known = ", ".join(_SSD300_CHANNELS)
            message = f"SSD300 stands on one of {known}. For {backbone}, use model=ssd."
            raise InputError(message, "model.backbone")
        if height_and_width(image_size) != (300, 300):
            message = f"SSD300 takes 300 pixels. For transforms.size={image_size}, use model=ssd."
            raise InputError(message, "transforms.size")
        trunk = Backbone(backbone, pretrained, strides=[16], max_stride=8, channels=image_channels)
        extras = [
            _extra_block(inputs, 256 if n < 2 else 128, outputs, halve=n < 3)
            for n, (inputs, outputs) in enumerate(pairwise(channels))
        ]
        features = _Features(trunk, extras, nn.Identity())
        suppression = NonMaxSuppression(min_score, nms_iou, max_detections)
        super().__init__(features, channels, _SSD300_LEVELS, num_classes, suppression)


class SSD(SingleShot):
    """On any timm backbone, for any input size. A map's smallest box is `box_scale` strides."""

    def __init__(
        self,
        num_classes: PositiveInt,
        backbone: str = "resnet18",
        pretrained: bool = False,
        strides: Annotated[tuple[Literal[4, 8, 16, 32], ...], Field(min_length=1)] = (8, 16, 32),
        extra_levels: NonNegativeInt = 2,
        extra_width: Annotated[int, Field(ge=2)] = 256,
        pyramid_width: PositiveInt | None = None,
        box_scale: PositiveFloat = 2.5,
        ratios: tuple[PositiveFloat, ...] = (2,),
        options: dict[str, Any] | None = None,
        image_size: Size | None = None,
        min_score: Probability = 0.05,
        nms_iou: Probability = 0.5,
        max_detections: PositiveInt = 200,
        vote_iou: Probability | None = None,
        image_channels: PositiveInt = 3,
    ) -> None:
        trunk = Backbone(
            backbone, pretrained, sorted(strides), 32, image_size, options, channels=image_channels
        )
        channels = trunk.channels + [extra_width] * extra_levels
        extras = [
            _extra_block(inputs, outputs // 2, outputs)
            for inputs, outputs in pairwise(channels[len(strides) - 1 :])
        ]
        steps = trunk.strides + [trunk.strides[-1] * 2 ** (n + 1) for n in range(extra_levels)]
        levels = [Level(step, box_scale * step, 2 * box_scale * step, (*ratios,)) for step in steps]
        pyramid = _Pyramid(channels, pyramid_width) if pyramid_width else nn.Identity()
        channels = [pyramid_width or width for width in channels]
        suppression = NonMaxSuppression(min_score, nms_iou, max_detections, vote_iou)
        features = _Features(trunk, extras, pyramid)
        super().__init__(features, channels, levels, num_classes, suppression)
