"""Transforms of a pair with its flow."""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from expframe.data.transforms import ColorJitter, RandomCrop, Resize

__all__ = ["RandomCrop", "RecolourSource", "Resize"]


class RecolourSource(ColorJitter):
    """Colour jitter, and sometimes grey or blur, of the source. A `strength` of 1 is GLU-Net's."""

    only, draws = "image1", 7

    def __init__(self, strength: NonNegativeFloat = 1) -> None:
        factor, hue = 0.6 * strength, min(0.5, 0.2 * strength)
        super().__init__(factor, factor, factor, hue, grey=0.2 * strength)
        self.strength = strength

    def __call__(self, images: Tensor, random: Tensor) -> Tensor:
        (count, channels, height, width), radius = images.shape, round(6 * self.strength)
        sigmas = (0.2 + 1.8 * random[:, 5:6]) * self.strength * (random[:, 6:] < 0.5)
        offsets = torch.arange(-radius, radius + 1, device=images.device)
        kernels = (-0.5 * (offsets / sigmas.clamp(min=0.01)) ** 2).softmax(dim=1)
        kernels = kernels.repeat_interleave(channels, dim=0)[:, None, None]
        planes = super().__call__(images, random).view(1, count * channels, height, width)
        planes = F.conv2d(F.pad(planes, [radius] * 4, "replicate"), kernels, groups=len(kernels))
        return F.conv2d(planes, kernels.mT, groups=len(kernels)).view_as(images)
