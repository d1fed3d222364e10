"""Depth networks after Texas Instruments' embedded-vision models. Each maps images (N, 3, H, W),
RGB in 0..1, to depth in metres (N, H, W)."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from expframe.data.transforms import Size
from expframe.models.backbone import Backbone
from expframe.models.layers import Dropout, conv_bn_relu, resize

Output = Literal["linear", "log"]


def _encoder(
    name: str,
    pretrained: bool,
    strides: Sequence[int],
    max_stride: int,
    image_size: Size | None,
    options: dict[str, Any] | None,
) -> Backbone:
    if name.startswith("mobilenetv2"):  # the recipe's has no ReLU6
        options = {"act_layer": "relu", **(options or {})}
    return Backbone(name, pretrained, strides, max_stride, image_size, options, "model.encoder")


def _separable(inputs: int, outputs: int, dilation: int = 1) -> nn.Sequential:
    depthwise = conv_bn_relu(inputs, inputs, 3, dilation=dilation, groups=inputs)
    return depthwise + conv_bn_relu(inputs, outputs)


class _Aspp(nn.Module):
    """Atrous spatial pyramid pooling (Chen et al., ECCV 2018), without the pooling branch."""

    def __init__(self, inputs: int, width: int, dilations: Sequence[int], dropout: float) -> None:
        super().__init__()
        atrous = [_separable(inputs, width, dilation) for dilation in dilations]
        self.branches = nn.ModuleList([conv_bn_relu(inputs, width), *atrous])
        self.dropout = nn.Dropout2d(dropout)
        self.fuse = conv_bn_relu(len(self.branches) * width, width)

    def forward(self, features: Tensor) -> Tensor:
        stacked = torch.cat([branch(features) for branch in self.branches], dim=1)
        fused: Tensor = self.fuse(self.dropout(stacked))
        return fused


class _DeepLabDecoder(nn.Module):
    def __init__(self, channels: Sequence[int], aspp: _Aspp, width: int) -> None:
        super().__init__()
        self.aspp, self.skip = aspp, conv_bn_relu(channels[0], 48)
        self.channels = width + 48

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        fine, coarse = maps
        return torch.cat([resize(self.aspp(coarse), fine.shape[2:]), self.skip(fine)], dim=1)


class _PyramidDecoder(nn.Module):
    def __init__(self, channels: Sequence[int], aspp: _Aspp, width: int) -> None:
        super().__init__()
        self.aspp, self.channels = aspp, width
        self.laterals = nn.ModuleList(conv_bn_relu(inputs, width) for inputs in channels[-2::-1])
        self.blends = nn.ModuleList(_separable(width, width) for _ in self.laterals)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        features: Tensor = self.aspp(maps[-1])
        for finer, lateral, blend in zip(maps[-2::-1], self.laterals, self.blends, strict=True):
            features = blend(resize(features, finer.shape[2:]) + lateral(finer))
        return features


class _EncoderDecoder(nn.Module):
    def __init__(
        self,
        encoder: Backbone,
        decoder: _DeepLabDecoder | _PyramidDecoder,
        output: Output,
        max_depth: float,
        start_depth: float,
    ) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.output, self.max_depth, self.start_depth = output, max_depth, start_depth
        width = decoder.channels
        last = nn.Conv2d(width, 1, 1, bias=False)
        self.head = nn.Sequential(*conv_bn_relu(width, width, 3, groups=width)[:2], last)
        for module in [*decoder.modules(), *self.head]:
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
        if output == "log":
            nn.init.normal_(last.weight, std=0.1 / math.sqrt(width))

    def forward(self, images: Tensor) -> Tensor:
        depth = self.head(self.decoder(self.encoder(images))).float()
        if self.output == "log":
            depth = self.start_depth * depth.clamp(-20, 20).exp()
        bounded = depth.clamp(0, self.max_depth)
        if self.training:  # the clamp has no gradient, and a pixel beyond it would stay there
            bounded = bounded.detach() + (depth - depth.detach())
        return resize(bounded, images.shape[2:])[:, 0]


class DeepLab(_EncoderDecoder):
    """DeepLabV3+ with separable convolutions, on an encoder that stops shrinking at stride 16.

    With `output=log` the head gives the logarithm of depth, which begins near `start_depth`.
    """

    def __init__(
        self,
        encoder: str = "mobilenetv2_100",
        pretrained: bool = False,
        options: dict[str, Any] | None = None,
        width: PositiveInt = 256,
        dilations: tuple[PositiveInt, ...] = (6, 12, 18),
        dropout: Dropout = 0.2,
        output: Output = "linear",
        max_depth: PositiveFloat = 128,
        start_depth: PositiveFloat = 3,
        image_size: Size | None = None,
    ) -> None:
        trunk = _encoder(encoder, pretrained, [4, 32], 16, image_size, options)
        aspp = _Aspp(trunk.channels[-1], width, dilations, dropout)
        decoder = _DeepLabDecoder(trunk.channels, aspp, width)
        super().__init__(trunk, decoder, output, max_depth, start_depth)


class FpnAspp(_EncoderDecoder):
    """ASPP at stride 32, then a feature pyramid up to stride 4. The arguments are `DeepLab`'s."""

    def __init__(
        self,
        encoder: str = "mobilenetv2_100",
        pretrained: bool = False,
        options: dict[str, Any] | None = None,
        width: PositiveInt = 256,
        dilations: tuple[PositiveInt, ...] = (6, 12, 18),
        dropout: Dropout = 0.2,
        output: Output = "linear",
        max_depth: PositiveFloat = 128,
        start_depth: PositiveFloat = 3,
        image_size: Size | None = None,
    ) -> None:
        trunk = _encoder(encoder, pretrained, [4, 8, 16, 32], 32, image_size, options)
        aspp = _Aspp(trunk.channels[-1], width, dilations, dropout)
        decoder = _PyramidDecoder(trunk.channels, aspp, width)
        super().__init__(trunk, decoder, output, max_depth, start_depth)
