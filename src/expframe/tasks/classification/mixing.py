"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019), within one shard."""

import random

from expframe import Batch


def mix(batch: Batch, classes: int, mixup: float, cutmix: float) -> Batch:
    """Mixes each image with the one before it, and adds each class's share as `target`.
    `mixup` and `cutmix` are the Beta distribution's parameters. With both, a coin decides."""
    from torchvision.transforms.v2 import CutMix, MixUp  # here, since importing takes a second

    is_cut = cutmix and (not mixup or random.random() < 0.5)
    mixer = (CutMix if is_cut else MixUp)(alpha=cutmix if is_cut else mixup, num_classes=classes)
    images, target = mixer(batch["image"], batch["label"].long())
    return {**batch, "image": images, "target": target}
