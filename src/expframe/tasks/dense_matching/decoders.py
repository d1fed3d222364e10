"""The convolutional parts of GLU-Net and PDC-Net. `scale` multiplies their widths.

A decoder returns its last features, which have `channels` channels, and a flow.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from expframe.utils.device import full_precision

LEAKY_SLOPE = 0.1


def scale_widths(scale: float, *widths: int) -> list[int]:
    return [max(4, round(width * scale)) for width in widths]


def _conv_bn(inputs: int, outputs: int, dilation: int = 1, padded: bool = True) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=dilation * padded, dilation=dilation)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def conv_block(
    inputs: int, outputs: int, dilation: int = 1, slope: float = LEAKY_SLOPE, padded: bool = True
) -> nn.Sequential:
    return _conv_bn(inputs, outputs, dilation, padded).append(nn.LeakyReLU(slope, inplace=True))


class Decoder(nn.Module):
    def __init__(self, body: nn.Module, channels: int) -> None:
        super().__init__()
        self.body, self.channels = body, channels
        self.last = nn.Conv2d(channels, 2, 3, padding=1)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(inputs)
        return features, self.last(features).float()


def _plain_decoder(widths: list[int], dilations: list[int], slope: float = LEAKY_SLOPE) -> Decoder:
    steps = zip(widths, widths[1:], dilations, strict=False)
    return Decoder(nn.Sequential(*(conv_block(i, o, d, slope) for i, o, d in steps)), widths[-1])


def mapping_decoder(inputs: int, scale: float) -> Decoder:
    return _plain_decoder([inputs, *scale_widths(scale, 128, 128, 96, 64, 32)], [1] * 5, slope=0)


def refiner(inputs: int, scale: float) -> Decoder:
    widths = scale_widths(scale, 128, 128, 128, 96, 64, 32)
    return _plain_decoder([inputs, *widths], dilations=[1, 2, 4, 8, 16, 1])


class _DenselyConnected(nn.ModuleList):
    def forward(self, features: Tensor) -> Tensor:
        for layer in self:
            features = torch.cat([layer(features), features], dim=1)
        return features


def dense_decoder(inputs: int, scale: float) -> Decoder:
    body = _DenselyConnected()
    for width in scale_widths(scale, 128, 128, 96, 64, 32):
        body.append(conv_block(inputs, width))
        inputs += width
    return Decoder(body, inputs)


class _Residual(nn.Module):
    def __init__(self, inputs: int, middle: int, outputs: int) -> None:
        super().__init__()
        self.branch = conv_block(inputs, middle) + _conv_bn(middle, outputs)
        self.skip = nn.Sequential(
            nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs)
        )

    def forward(self, features: Tensor) -> Tensor:
        summed: Tensor = self.branch(F.leaky_relu(features, LEAKY_SLOPE)) + self.skip(features)
        return summed


def residual_decoder(inputs: int, scale: float) -> Decoder:
    first, second, third, last = scale_widths(scale, 128, 96, 64, 32)
    stages = [_Residual(first, first, second), _Residual(second, third, last)]
    return Decoder(nn.Sequential(_conv_bn(inputs, first), *stages, nn.LeakyReLU(LEAKY_SLOPE)), last)


class FlowUpsampler(nn.ConvTranspose2d):
    """Doubles a flow's resolution without scaling its values. It is initialised as bilinear."""

    def __init__(self) -> None:
        super().__init__(2, 2, kernel_size=4, stride=2, padding=3)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        tent = torch.tensor([0.25, 0.75, 0.75, 0.25])
        self.weight.copy_(torch.eye(2)[..., None, None] * tent.outer(tent))
        if self.bias is not None:
            self.bias.zero_()

    def forward(self, flow: Tensor, output_size: list[int] | None = None) -> Tensor:
        with full_precision(flow.device):  # 16 bits are too coarse for flow
            return super().forward(F.pad(flow, [1] * 4, mode="replicate"))
