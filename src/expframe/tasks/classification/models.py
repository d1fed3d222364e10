"""Classifiers. Each maps images (N, C, H, W) to logits (N, num_classes)."""

import math
from itertools import pairwise
from typing import Any

from pydantic import PositiveInt
from torch import Tensor, nn

from expframe.data.transforms import Size, height_and_width
from expframe.models.timm_models import create_timm_model
from expframe.utils.constraints import ProbabilityBelowOne


def _convolution(inputs: int, outputs: int, halve: bool = False) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel_size=3, padding=1, bias=False),
        nn.MaxPool2d(2) if halve else nn.Identity(),  # before the norm, which then has less to do
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            _convolution(channels, channels), _convolution(channels, channels)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.branch(features))


class ResNet9(nn.Module):
    """After David Page's "How to Train Your ResNet" (2018), whose network has width 64."""

    def __init__(
        self,
        num_classes: PositiveInt,
        width: PositiveInt = 64,
        dropout: ProbabilityBelowOne = 0,
        image_channels: PositiveInt = 3,
    ) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            _convolution(image_channels, width),
            _convolution(width, 2 * width, halve=True),
            _Residual(2 * width),
            _convolution(2 * width, 4 * width, halve=True),
            _convolution(4 * width, 8 * width, halve=True),
            _Residual(8 * width),
        )
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(8 * width, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        # Unlike adaptive max pooling, amax has a deterministic backward pass on CUDA.
        features = self.trunk(images).amax(dim=(2, 3))
        logits: Tensor = self.head(self.dropout(features))
        return logits / 8  # max-pooled features are large, which destabilises the first steps


class MLP(nn.Module):
    def __init__(
        self,
        num_classes: PositiveInt,
        image_size: Size = 32,
        hidden: tuple[PositiveInt, ...] = (256, 256),
        dropout: ProbabilityBelowOne = 0,
        image_channels: PositiveInt = 3,
    ) -> None:
        super().__init__()
        widths = [image_channels * math.prod(height_and_width(image_size)), *hidden]
        self.trunk = nn.Sequential(nn.Flatten())
        for inputs, outputs in pairwise(widths):
            self.trunk += nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout))
        self.head = nn.Linear(widths[-1], num_classes)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.trunk(images))
        return logits


def timm_model(
    num_classes: PositiveInt,
    name: str,
    pretrained: bool = False,
    options: dict[str, Any] | None = None,
    image_size: Size | None = None,
    image_channels: PositiveInt = 3,
) -> nn.Module:
    """Any of timm's models, under timm's own parameter names. `options` go to `create_model`."""
    model: nn.Module = create_timm_model(
        "model.name",
        name,
        pretrained,
        image_size,
        image_channels,
        num_classes=num_classes,
        **(options or {}),
    )
    return model
