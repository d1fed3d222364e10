"""Drawing a few samples twice, to see whether a user's data set or transform repeats itself."""

import copy
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from expframe.data.adapters import Adapter
from expframe.data.dataset import SeededIndex, SplitDataset, evenly_spaced
from expframe.data.pixels import pixels_of
from expframe.utils.seeding import derive_seed

_SPREAD_SAMPLES, FIRST_SAMPLES = 12, 4


@dataclass
class Draws:
    unrepeatable: str | None = None  # the data set or transform that gave two results
    digests: dict[int, str] = field(default_factory=dict)  # by index, before the transforms
    names: list[str] = field(default_factory=list)


def is_built_in(split: SplitDataset) -> bool:
    """The tests vouch for those."""
    parts = [*(source.dataset for source in split.sources), *split.pipeline.steps]
    return all(
        type(part).__module__.startswith("expframe.") and not isinstance(part, Adapter)
        for part in parts
    )


def draw_twice(name: str, split: SplitDataset) -> Draws:
    draws = Draws()
    positions = {
        *range(min(FIRST_SAMPLES, len(split))),
        *evenly_spaced(len(split), _SPREAD_SAMPLES),
    }
    for index in (SeededIndex(n, derive_seed("draws", name, n)) for n in sorted(positions)):
        draws.names.append(split.describe(index).rpartition("/")[2])
        with suppress(Exception):  # a bad sample is reported when its turn comes
            first, second = (_digest(split.read_untransformed(index)) for _ in range(2))
            if first != second:
                return Draws(split.describe_source(index), names=[])
            draws.digests[int(index)] = first
            if draws.unrepeatable is None and not _repeats(split, index):
                draws.unrepeatable = _first_unrepeatable_step(split, index)
    return draws


def _repeats(split: SplitDataset, index: SeededIndex, times: int = 2) -> bool:
    return len({_digest(split[index]) for _ in range(times)}) == 1


def _first_unrepeatable_step(split: SplitDataset, index: SeededIndex) -> str:
    shortened, pipeline = copy.copy(split), split.pipeline
    for count in range(1, len(pipeline.steps)):
        shortened.pipeline = pipeline.first_steps(count)
        if not _repeats(shortened, index, times=12):
            return pipeline.describe_step(count - 1)
    return pipeline.describe_step(len(pipeline.steps) - 1)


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
