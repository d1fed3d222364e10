"""Drawing a few samples twice, to see whether a user's data set or transform repeats itself."""

import copy
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from expframe.data.adapters import Adapter
from expframe.data.dataset import SeededIndex, SplitDataset
from expframe.data.pixels import pixels_of
from expframe.interfaces.dataset import NamesFiles
from expframe.interfaces.protocols import offers
from expframe.utils.seeding import derive_seed

_SPREAD_SAMPLES, _FIRST_SAMPLES, _TRIES_FOR_CULPRIT = 16, 4, 12


@dataclass
class Draws:
    unrepeatable: str | None = None  # the data set or transform that gave two results
    names: list[str] = field(default_factory=list)
    digests: dict[int, str] = field(default_factory=dict)  # by index, if they repeat
    first_samples: list[str] = field(default_factory=list)
    """Their digests before the transforms, where no files would tell a copy."""


def is_built_in(split: SplitDataset) -> bool:
    """The tests vouch for those."""
    parts = [*(source.dataset for source in split.sources), *split.pipeline.steps]
    return all(
        type(part).__module__.startswith("expframe.") and not isinstance(part, Adapter)
        for part in parts
    )


def draw_twice(name: str, split: SplitDataset) -> Draws:
    def seeded(indices: Iterable[int]) -> list[SeededIndex]:
        return [SeededIndex(index, derive_seed("draws", name, index)) for index in indices]

    spread = seeded(split.spread(_SPREAD_SAMPLES))
    draws = Draws(names=[split.describe(index).rpartition("/")[2] for index in spread])
    for index in spread:
        with suppress(Exception):  # a bad sample is reported when its turn comes
            if (digest := _digest(split[index])) != _digest(split[index]):
                draws.unrepeatable, draws.digests = _culprit(split, index), {}
                break
            draws.digests[int(index)] = digest
    if not offers(split.sources[0].dataset, NamesFiles):
        with suppress(Exception):
            first = seeded(range(min(_FIRST_SAMPLES, len(split))))
            draws.first_samples = [_digest(split.read_untransformed(index)) for index in first]
    return draws


def _culprit(split: SplitDataset, index: SeededIndex) -> str:
    shortened, pipeline = copy.copy(split), split.pipeline
    names = [split.describe_source(index), *map(pipeline.describe_step, range(len(pipeline.steps)))]
    for steps, name in enumerate(names):
        shortened.pipeline = pipeline.first_steps(steps)
        if len({_digest(shortened[index]) for _ in range(_TRIES_FOR_CULPRIT)}) > 1:
            return name
    return " or ".join(names)  # it strays too rarely to be caught again


def _digest(sample: Any) -> str:
    digest = hashlib.sha256()
    for part in _bytes_in(sample):
        digest.update(part)
    return digest.hexdigest()


def _bytes_in(value: Any) -> Iterator[bytes]:
    if isinstance(value, Image):
        yield pixels_of(value).tobytes()
    elif isinstance(value, torch.Tensor):
        yield value.detach().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    elif isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        yield value.tobytes()
    elif isinstance(value, int | float):  # not text, which may be a path of this machine
        yield repr(value).encode()
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _bytes_in(item)
