"""A small head for a strong encoder, such as DINOv2."""

from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from expframe.data.transforms import Size
from expframe.models.backbone import Backbone
from expframe.models.layers import conv_bn_relu, resize
from expframe.utils.constraints import ProbabilityBelowOne


class LightDepth(nn.Module):
    """Sums four of the encoder's maps with a summary of the whole image, and predicts log depth at
    twice the finest one's resolution. A plain ViT gives four evenly spaced layers' tokens."""

    def __init__(
        self,
        encoder: str,
        pretrained: bool = False,
        options: dict[str, Any] | None = None,
        width: PositiveInt = 64,
        dropout: ProbabilityBelowOne = 0.1,
        start_depth: PositiveFloat = 3,
        image_size: Size | None = None,
        image_channels: PositiveInt = 3,
    ) -> None:
        super().__init__()
        self.start_depth, strides, key = start_depth, (4, 8, 16, 32), "model.encoder"
        self.encoder = Backbone(
            encoder, pretrained, strides, 32, image_size, options, key, image_channels, native=True
        )
        self.dropout = nn.Dropout2d(dropout)
        self.laterals = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, width, 1, bias=False), nn.BatchNorm2d(width))
            for inputs in self.encoder.channels
        )
        self.context = nn.Conv2d(width, width, 1)
        self.blend = conv_bn_relu(width, width, 3) + conv_bn_relu(width, width, 3, dilation=2)
        last = nn.Conv2d(width // 2 + 1, 1, 3, padding=1, padding_mode="replicate")
        self.head = nn.Sequential(*conv_bn_relu(width, width // 2 + 1, 3), last)
        nn.init.zeros_(last.weight)

    def forward(self, images: Tensor) -> Tensor:
        levels = zip(self.laterals, self.encoder(images), strict=True)
        maps = [lateral(self.dropout(features)) for lateral, features in levels]
        rows, columns = maps[0].shape[2:]
        summed = torch.stack([resize(features, (rows, columns)) for features in maps]).sum(dim=0)
        summed = summed + self.context(summed.relu().mean(dim=(2, 3), keepdim=True))
        features = resize(summed + self.blend(summed.relu()), (2 * rows, 2 * columns))
        depth: Tensor = self.start_depth * self.head(features).float().clamp(-20, 20).exp()
        return resize(depth, images.shape[2:])[:, 0]
