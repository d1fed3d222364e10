"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019), within one shard."""

import math
import random

import torch.nn.functional as F
from torch import Tensor

from expframe import Batch


def mix(batch: Batch, classes: int, mixup: float, cutmix: float) -> Batch:
    """Mixes each image with the one before it, and adds each class's share as `target`.

    `mixup` and `cutmix` are the Beta distribution's parameters. With both, a coin decides.
    """
    images = batch["image"]
    if cutmix and (not mixup or random.random() < 0.5):
        images, weight = _cutmix(images, random.betavariate(cutmix, cutmix))
    else:
        weight = random.betavariate(mixup, mixup)
        images = images.roll(1, dims=0).lerp(images, weight)
    target = F.one_hot(batch["label"].long(), classes).float()
    return {**batch, "image": images, "target": target.roll(1, dims=0).lerp(target, weight)}


def _cutmix(images: Tensor, weight: float) -> tuple[Tensor, float]:
    """Pastes in a box of the previous image. Also returns the share that is left of each image."""
    height, width = images.shape[-2:]
    rows, columns = (round(side * math.sqrt(1 - weight)) for side in (height, width))
    top, left = random.randint(0, height - rows), random.randint(0, width - columns)
    box = (..., slice(top, top + rows), slice(left, left + columns))
    pasted = images.clone()
    pasted[box] = images[box].roll(1, dims=0)
    return pasted, 1 - rows * columns / (height * width)
