"""The usual pipeline for small images, run on a whole batch of bytes at once.

It draws each sample's numbers as the transforms themselves would, and so gives their bits. On
small images that is several times as fast, and needs no import of torchvision.
"""

import _random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from expframe.task import Batch, Sample

Pixels = NDArray[np.uint8]
"""(N, 3, H, W)"""

# In the only order that is understood, each with its arguments and their defaults.
_STEPS: dict[str, dict[str, Any]] = {
    "torchvision.transforms.Resize": {},
    "torchvision.transforms.CenterCrop": {},
    "expframe.data.transforms.RandomShift": {"pixels": 4},
    "torchvision.transforms.RandomHorizontalFlip": {"p": 0.5},
    "torchvision.transforms.ToTensor": {},
    "torchvision.transforms.Normalize": {"mean": None, "std": None},
}


class Stacked(Sequence[Sample]):
    """Samples that are one batch already, which a task's `collate` may take as it is."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return len(self.batch["image"])

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        if isinstance(index, slice):
            return [self[n] for n in range(len(self))[index]]
        return {k: v[index] if v.ndim > 1 else v[index].item() for k, v in self.batch.items()}

    def __iter__(self) -> Iterator[Sample]:
        return iter(self[:])


@dataclass(frozen=True)
class StackedPipeline:
    size: tuple[int, int]
    """Resizing and cropping must have nothing to do."""
    shift: int | None
    flip: float | None
    mean: torch.Tensor
    std: torch.Tensor

    @classmethod
    def of(
        cls, nodes: Sequence[Mapping[str, Any]], size: tuple[int, int]
    ) -> "StackedPipeline | None":
        """None for any other pipeline, and for arguments that the transforms should judge."""
        targets = [node["_target_"] for node in nodes]
        if targets != [target for target in _STEPS if target in targets]:
            return None
        given: dict[str, Any] = {}
        for node in nodes:
            if node.keys() - {"_target_", *_STEPS[node["_target_"]]}:
                return None
            given |= _STEPS[node["_target_"]] | dict(node)
        shift, flip = given.get("pixels", 0), given.get("p", 0)
        mean, std = given.get("mean", [0] * 3), given.get("std", [1] * 3)
        is_sound = (
            "torchvision.transforms.ToTensor" in targets
            and type(shift) is int
            and 0 <= shift < min(size)
            and all(isinstance(own, list) and len(own) == 3 for own in (mean, std))
            and all(type(number) in (int, float) for number in (flip, *mean, *std))
            and all(std)
        )
        if not is_sound:
            return None
        mean, std = (torch.tensor(own, dtype=torch.float32).view(3, 1, 1) for own in (mean, std))
        return cls(size, given.get("pixels"), given.get("p"), mean, std)

    def __call__(self, pixels: Pixels, seeds: Sequence[int]) -> torch.Tensor:
        """Each pixel is computed alone, so the number of threads does not matter."""
        images = torch.from_numpy(np.array(pixels))
        if self.shift is not None:
            images = _shifted(images, seeds, self.shift)
        if self.flip is not None:
            chosen = (_torch_draws(seeds) < self.flip).nonzero()[:, 0]
            images.numpy()[chosen.numpy()] = images.index_select(0, chosen).flip(3).numpy()
        return images.contiguous().float().div_(255).sub_(self.mean).div_(self.std)


def _shifted(images: torch.Tensor, seeds: Sequence[int], margin: int) -> torch.Tensor:
    top, left = _python_draws(seeds, 2 * margin + 1).T
    padded = F.pad(images, [margin] * 4, "reflect").numpy()
    windows = sliding_window_view(padded, tuple(images.shape[2:]), axis=(2, 3))
    return torch.from_numpy(windows[np.arange(len(images)), :, top, left])


def _python_draws(seeds: Sequence[int], count: int) -> NDArray[np.int64]:
    """For each seed, the first two of `random.randrange(count)`, at half its cost."""
    generator, bits = _random.Random(), count.bit_length()
    draws: list[int] = []
    for done, seed in enumerate(seeds, start=1):
        generator.seed(seed)
        while len(draws) < 2 * done:
            if (draw := generator.getrandbits(bits)) < count:
                draws.append(draw)
    return np.array(draws).reshape(-1, 2)


def _torch_draws(seeds: Sequence[int]) -> torch.Tensor:
    """For each seed, the first `torch.rand(1)`."""
    generator, draws = torch.Generator(), torch.empty(len(seeds))
    for draw, seed in zip(draws.unbind(), seeds, strict=True):
        draw.uniform_(generator=generator.manual_seed(seed))
    return draws
