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
from expframe.models.layers import conv_bn_relu, resize
from expframe.utils.constraints import ProbabilityBelowOne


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
    """With `output=log` the head predicts log depth, and starts near `start_depth`."""

    _strides: Sequence[int]
    _max_stride: int
    _decoder_class: type[_DeepLabDecoder | _PyramidDecoder]

    def __init__(
        self,
        encoder: str = "mobilenetv2_100",
        pretrained: bool = False,
        options: dict[str, Any] | None = None,
        width: PositiveInt = 256,
        dilations: tuple[PositiveInt, ...] = (6, 12, 18),
        dropout: ProbabilityBelowOne = 0.2,
        output: Literal["linear", "log"] = "linear",
        max_depth: PositiveFloat = 128,
        start_depth: PositiveFloat = 3,
        image_size: Size | None = None,
        image_channels: PositiveInt = 3,
    ) -> None:
        super().__init__()
        self.output, self.max_depth, self.start_depth = output, max_depth, start_depth
        if encoder.startswith("mobilenetv2"):  # the published models use ReLU in place of ReLU6
            options = {"act_layer": "relu", **(options or {})}
        strides, max_stride = self._strides, self._max_stride
        self.encoder = Backbone(
            encoder,
            pretrained,
            strides,
            max_stride,
            image_size,
            options,
            "model.encoder",
            image_channels,
        )
        aspp = _Aspp(self.encoder.channels[-1], width, dilations, dropout)
        self.decoder = self._decoder_class(self.encoder.channels, aspp, width)
        channels = self.decoder.channels
        last = nn.Conv2d(channels, 1, 1, bias=False)
        self.head = nn.Sequential(*conv_bn_relu(channels, channels, 3, groups=channels)[:2], last)
        for module in [*self.decoder.modules(), *self.head]:
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
        if output == "log":
            nn.init.normal_(last.weight, std=0.1 / math.sqrt(channels))

    def forward(self, images: Tensor) -> Tensor:
        depth = self.head(self.decoder(self.encoder(images))).float()
        if self.output == "log":
            depth = self.start_depth * depth.clamp(-20, 20).exp()
        bounded = depth.clamp(0, self.max_depth)
        if self.training:  # pass the gradient through the clamp, or a clamped pixel would be stuck
            bounded = bounded.detach() + (depth - depth.detach())
        return resize(bounded, images.shape[2:])[:, 0]


class DeepLab(_EncoderDecoder):
    """DeepLabV3+ with separable convolutions, on an encoder with an output stride of 16."""

    _strides, _max_stride, _decoder_class = (4, 32), 16, _DeepLabDecoder


class FpnAspp(_EncoderDecoder):
    """ASPP at stride 32, then a feature pyramid up to stride 4."""

    _strides, _max_stride, _decoder_class = (4, 8, 16, 32), 32, _PyramidDecoder
