"""A user's data sets as the core sees them: named, seeded per sample, and transformed."""

import hashlib
import pickle
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from expframe.data.batched import Stacked, StackedPipeline
from expframe.errors import InputError
from expframe.interfaces.task import Sample
from expframe.utils.seeding import host_generators_preserved, seed_host

Indices = NDArray[np.int64]


def class_facts(dataset: Any) -> dict[str, Any]:
    """For the `read_facts` of a task whose data sets name their `classes`."""
    if not hasattr(dataset, "classes"):
        name = type(dataset).__name__
        raise InputError(f"{name} has no 'classes' attribute. Set it to the classes' names.")
    return {"classes": list(map(str, dataset.classes)), "num_classes": len(dataset.classes)}


class Draw(int):
    """An index that carries the seed of its augmentation, so that loader workers hold no state."""

    seed: int

    def __new__(cls, index: int, seed: int = 0) -> "Draw":
        draw = super().__new__(cls, index)
        draw.seed = seed
        return draw


@dataclass(frozen=True)
class Part:
    """Some or all samples of one data set."""

    key: str
    source: Any
    indices: Indices
    origin: str
    """Where the data is from. Stands in for a fingerprint when the source has none."""
    weight: float = 1.0

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def labels(self) -> Indices | None:
        labels = getattr(self.source, "labels", getattr(self.source, "targets", None))
        return None if labels is None else np.asarray(labels)[self.indices]

    @property
    def aspect_ratios(self) -> NDArray[np.float64] | None:
        ratios = getattr(self.source, "aspect_ratios", None)
        return None if ratios is None else np.asarray(ratios, np.float64)[self.indices]

    @property
    def fingerprint(self) -> str:
        content = str(getattr(self.source, "fingerprint", self.origin))
        return hashlib.sha256(content.encode() + self.indices.tobytes()).hexdigest()[:16]

    @cached_property
    def reads_stacked(self) -> bool:
        """Not if a subclass has changed `__getitem__` and left `read_stacked` as it was."""
        names = ("read_stacked", "__getitem__")
        owners = (vars(kind) for kind in type(self.source).__mro__)
        return "read_stacked" in next((own for own in owners if own.keys() & names), ())

    def describe(self, position: int) -> str:
        index = int(self.indices[position])
        if hasattr(self.source, "describe"):
            return str(self.source.describe(index))
        return f"sample {index} of {self.key}"

    def read(self, position: int) -> Sample:
        item = self.source[int(self.indices[position])]
        if isinstance(item, tuple) and len(item) == 2:  # as torchvision's data sets give
            return {"image": item[0], "label": item[1]}
        if not isinstance(item, dict):
            raise InputError(f"{self.key} gives a {type(item).__name__}. Return a dict.", self.key)
        return item


class Samples(Dataset[Sample]):
    """The parts of a split, end to end, behind one pipeline."""

    def __init__(self, parts: Sequence[Part], pipeline: Callable[[Sample], Sample]) -> None:
        self.parts = list(parts)
        self.pipeline = pipeline
        self.is_stacking = False
        """Whether the last draws came as one stack."""
        is_fit = len(parts) == 1 and parts[0].reads_stacked
        self._stacked: StackedPipeline | None = (
            getattr(pipeline, "stacked", None) if is_fit else None
        )

    def __len__(self) -> int:
        return sum(len(part) for part in self.parts)

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        draws = [index for index in indices if isinstance(index, Draw)]
        if len(draws) < len(indices):  # a sampler that is not ours
            return [self._transformed(index) for index in indices]
        with host_generators_preserved():
            return list(self.draw(draws))

    def draw(self, draws: Sequence[Draw]) -> Sequence[Sample]:
        """It may reseed the global generators."""
        if self._stacked is not None and draws and 0 <= min(draws) <= max(draws) < len(self):
            (part,) = self.parts
            arrays = part.source.read_stacked(part.indices[draws])
            self.is_stacking = arrays["image"].shape[1:] == (3, *self._stacked.size)
            if self.is_stacking:
                images = self._stacked(arrays.pop("image"), [draw.seed for draw in draws])
                return Stacked(
                    {"image": images} | {k: torch.as_tensor(v) for k, v in arrays.items()}
                )
            self._stacked = None
        return [self._transformed(draw) for draw in draws]

    @property
    def fingerprint(self) -> str:
        return "+".join(part.fingerprint for part in self.parts)

    @property
    def dropped(self) -> dict[str, int]:
        told = (getattr(part.source, "dropped", None) for part in self.parts)
        return dict(sum((Counter(own) for own in told if isinstance(own, dict)), Counter()))

    def describe(self, index: int) -> str:
        part, position = self._locate(index)
        return part.describe(position)

    def read(self, index: int) -> Sample:
        """The sample before any transform."""
        if isinstance(index, Draw):
            seed_host(index.seed)
        part, position = self._locate(index)
        try:
            return part.read(position)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            message = f"Cannot read {part.describe(position)}: {error}. Replace or remove it."
            raise InputError(message) from error

    def _transformed(self, index: int) -> Sample:
        try:
            return self.pipeline(self.read(index))
        except Exception as error:
            error.add_note(f"This happened while loading {self.describe(index)}.")
            raise

    def _locate(self, index: int) -> tuple[Part, int]:
        position = index + len(self) if index < 0 else int(index)
        for part in self.parts:
            if 0 <= position < len(part):
                return part, position
            position -= len(part)
        raise IndexError(f"there is no sample {index} among {len(self)}")
