"""A fast path for small images: the usual transforms, applied to a whole uint8 batch at once.

It draws each sample's random numbers as the transforms themselves would, so the result is bit for
bit the same. On small images it is several times as fast, and does not import torchvision.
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

from expframe.interfaces.task import Batch, Sample

Pixels = NDArray[np.uint8]
"""(N, 3, H, W)"""

# The supported transforms, in the only supported order, with their arguments' defaults.
_TRANSFORMS: dict[str, dict[str, Any]] = {
    "torchvision.transforms.Resize": {},
    "torchvision.transforms.CenterCrop": {},
    "expframe.data.transforms.RandomShift": {"pixels": 4},
    "torchvision.transforms.RandomHorizontalFlip": {"p": 0.5},
    "torchvision.transforms.ToTensor": {},
    "torchvision.transforms.Normalize": {"mean": None, "std": None},
}


class Stacked(Sequence[Sample]):
    """Samples that are already collated, so that a task's `collate` can use `batch` directly."""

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
    """The images must have this size already, so that Resize and CenterCrop would do nothing."""
    shift: int | None
    flip: float | None
    mean: torch.Tensor
    std: torch.Tensor

    @classmethod
    def of(
        cls, nodes: Sequence[Mapping[str, Any]], size: tuple[int, int]
    ) -> "StackedPipeline | None":
        """None for any other pipeline, and for odd arguments, which the real transforms check."""
        targets = [node["_target_"] for node in nodes]
        if targets != [target for target in _TRANSFORMS if target in targets]:
            return None
        arguments: dict[str, Any] = {}
        for node in nodes:
            if node.keys() - {"_target_", *_TRANSFORMS[node["_target_"]]}:
                return None
            arguments |= _TRANSFORMS[node["_target_"]] | dict(node)
        shift, flip = arguments.get("pixels", 0), arguments.get("p", 0)
        mean, std = arguments.get("mean", [0] * 3), arguments.get("std", [1] * 3)
        is_supported = (
            "torchvision.transforms.ToTensor" in targets
            and type(shift) is int
            and 0 <= shift < min(size)
            and all(isinstance(values, list) and len(values) == 3 for values in (mean, std))
            and all(type(number) in (int, float) for number in (flip, *mean, *std))
            and all(std)
        )
        if not is_supported:
            return None
        mean, std = torch.tensor([mean, std], dtype=torch.float32).view(2, 3, 1, 1)
        return cls(size, arguments.get("pixels"), arguments.get("p"), mean, std)

    def __call__(self, pixels: Pixels, seeds: Sequence[int]) -> torch.Tensor:
        """Every operation is elementwise, so the number of threads cannot change the result."""
        images = torch.from_numpy(np.array(pixels))
        if self.shift is not None:
            images = _shift(images, seeds, self.shift)
        if self.flip is not None:
            chosen = (_first_uniforms(seeds) < self.flip).nonzero()[:, 0]
            images.numpy()[chosen.numpy()] = images.index_select(0, chosen).flip(3).numpy()
        return images.contiguous().float().div_(255).sub_(self.mean).div_(self.std)


def _shift(images: torch.Tensor, seeds: Sequence[int], margin: int) -> torch.Tensor:
    top, left = _first_two_randranges(seeds, 2 * margin + 1).T
    padded = F.pad(images, [margin] * 4, "reflect").numpy()
    windows = sliding_window_view(padded, tuple(images.shape[2:]), axis=(2, 3))
    return torch.from_numpy(windows[np.arange(len(images)), :, top, left])


def _first_two_randranges(seeds: Sequence[int], count: int) -> NDArray[np.int64]:
    """For each seed, the first two of `random.randrange(count)`, at half its cost."""
    generator, bits = _random.Random(), count.bit_length()
    draws: list[int] = []
    for position, seed in enumerate(seeds, start=1):
        generator.seed(seed)
        while len(draws) < 2 * position:
            if (draw := generator.getrandbits(bits)) < count:
                draws.append(draw)
    return np.array(draws).reshape(-1, 2)


def _first_uniforms(seeds: Sequence[int]) -> torch.Tensor:
    """For each seed, the first `torch.rand(1)`."""
    generator, draws = torch.Generator(), torch.empty(len(seeds))
    for draw, seed in zip(draws.unbind(), seeds, strict=True):
        draw.uniform_(generator=generator.manual_seed(seed))
    return draws
