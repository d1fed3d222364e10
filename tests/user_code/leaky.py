"""Data sets and transforms that would make a figure wrong."""

import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist


class SplitsItself:
    """Random labels, so only a sample that was trained on can be known."""

    classes = ("a", "b")

    def __init__(self, split, **_):
        own = torch.Generator().manual_seed(1)
        images, labels = (
            torch.randn(200, 3, 8, 8, generator=own),
            torch.randint(2, [200], generator=own),
        )
        whole = list(zip(images, labels.tolist(), strict=True))
        self.samples = torch.utils.data.random_split(whole, [160, 40])[split != "train"]

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.samples[index]


class DrawsItself(SplitsItself):
    def __init__(self, split, **_):
        self.samples = [(torch.randn(3, 8, 8), n % 2) for n in range(16)]


class OrderedByRank(SplitsItself):
    def __init__(self, split, **_):
        super().__init__(split)
        self.samples = list(self.samples)[:: -1 if dist.get_rank() else 1]


class OwnNoise(SplitsItself):
    def __getitem__(self, index):
        image, label = self.samples[index]
        return image + np.random.default_rng().random(), label


class RareFlip:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, image):
        return image.flip(2) if self.rng.random() < 0.3 else image


class Arrays(SplitsItself):
    def __init__(self, root, split, **_):
        self.samples = [
            (torch.from_numpy(a), n % 2) for n, a in enumerate(np.load(Path(root, f"{split}.npy")))
        ]


class KillsItsWorker(SplitsItself):
    def __getitem__(self, index):
        if index == 17 and torch.utils.data.get_worker_info():
            os.kill(os.getpid(), 9)
        return self.samples[index]
