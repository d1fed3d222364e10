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

from expframe.data.batched import Stacked
from expframe.data.transforms import Pipeline
from expframe.errors import InputError
from expframe.interfaces import dataset as protocols
from expframe.interfaces.protocols import offers
from expframe.interfaces.task import Sample
from expframe.utils.seeding import host_generators_preserved, seed_host

Indices = NDArray[np.int64]


def class_facts(dataset: Any) -> dict[str, Any]:
    """For the `read_facts` of a task whose data sets name their `classes`."""
    if not hasattr(dataset, "classes"):
        name = type(dataset).__name__
        raise InputError(f"{name} has no 'classes' attribute. Set it to the classes' names.")
    return {"classes": list(map(str, dataset.classes)), "num_classes": len(dataset.classes)}


class SeededIndex(int):
    """An index that carries the seed of its augmentation, so that loader workers hold no state."""

    seed: int

    def __new__(cls, index: int, seed: int = 0) -> "SeededIndex":
        seeded = super().__new__(cls, index)
        seeded.seed = seed
        return seeded


@dataclass(frozen=True)
class DataSource:
    """One of the data sets that a split draws from, or the part of it that `indices` names."""

    key: str  # its node in the config, such as `dataset`
    dataset: Any  # the user's own
    indices: Indices
    fallback_fingerprint: str  # for a data set that has none
    weight: float = 1.0

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def labels(self) -> Indices | None:
        is_labelled = offers(self.dataset, protocols.HasLabels)
        labels = self.dataset.labels if is_labelled else getattr(self.dataset, "targets", None)
        return None if labels is None else np.asarray(labels)[self.indices]

    @property
    def aspect_ratios(self) -> NDArray[np.float64] | None:
        if not offers(self.dataset, protocols.HasAspectRatios):
            return None
        return np.asarray(self.dataset.aspect_ratios, np.float64)[self.indices]

    @property
    def fingerprint(self) -> str:
        has_own = offers(dataset := self.dataset, protocols.HasFingerprint)
        content = dataset.fingerprint if has_own else self.fallback_fingerprint
        return hashlib.sha256(str(content).encode() + self.indices.tobytes()).hexdigest()[:16]

    @cached_property
    def reads_stacked(self) -> bool:
        """Not if a subclass has changed `__getitem__` and left `read_stacked` as it was."""
        names = ("read_stacked", "__getitem__")
        owners = (vars(kind) for kind in type(self.dataset).__mro__)
        return "read_stacked" in next((members for members in owners if members.keys() & names), ())

    def describe(self, position: int) -> str:
        index = int(self.indices[position])
        if offers(self.dataset, protocols.DescribesSamples):
            return str(self.dataset.describe(index))
        return f"sample {index} of {self.key}"

    def read(self, position: int) -> Sample:
        item = self.dataset[int(self.indices[position])]
        if isinstance(item, tuple) and len(item) == 2:  # as torchvision's data sets give
            return {"image": item[0], "label": item[1]}
        if not isinstance(item, dict):
            raise InputError(f"{self.key} gives a {type(item).__name__}. Return a dict.", self.key)
        return item


class SplitDataset(Dataset[Sample]):
    """One split: its sources end to end, and the transforms that their samples go through."""

    def __init__(self, sources: Sequence[DataSource], pipeline: Callable[[Sample], Sample]) -> None:
        self.sources = list(sources)
        self.pipeline = pipeline
        self.last_was_stacked = False  # whether the latest batch was read as one array
        self._stacked_pipeline = None
        if len(sources) == 1 and sources[0].reads_stacked and isinstance(pipeline, Pipeline):
            self._stacked_pipeline = pipeline.stacked

    def __len__(self) -> int:
        return sum(len(source) for source in self.sources)

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        seeded = [index for index in indices if isinstance(index, SeededIndex)]
        if len(seeded) < len(indices):  # a sampler that is not ours
            return [self._transformed(index) for index in indices]
        with host_generators_preserved():
            return list(self.read_batch(seeded))

    def read_batch(self, indices: Sequence[SeededIndex]) -> Sequence[Sample]:
        """Transformed samples. It may reseed the global generators."""
        stacked = self._stacked_pipeline
        if stacked is not None and indices and 0 <= min(indices) <= max(indices) < len(self):
            (source,) = self.sources
            arrays = source.dataset.read_stacked(source.indices[indices])
            self.last_was_stacked = arrays["image"].shape[1:] == (3, *stacked.size)
            if self.last_was_stacked:
                images = stacked(arrays.pop("image"), [index.seed for index in indices])
                others = {key: torch.as_tensor(values) for key, values in arrays.items()}
                return Stacked({"image": images, **others})
            self._stacked_pipeline = None
        return [self._transformed(index) for index in indices]

    @property
    def fingerprint(self) -> str:
        return "+".join(source.fingerprint for source in self.sources)

    @property
    def dropped(self) -> dict[str, int]:
        datasets = (source.dataset for source in self.sources)
        counts = (d.dropped for d in datasets if offers(d, protocols.CountsDropped))
        return dict(sum((Counter(count) for count in counts if isinstance(count, dict)), Counter()))

    def describe(self, index: int) -> str:
        source, position = self._locate(index)
        return source.describe(position)

    def read_untransformed(self, index: int) -> Sample:
        if isinstance(index, SeededIndex):
            seed_host(index.seed)
        source, position = self._locate(index)
        try:
            return source.read(position)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            message = f"Cannot read {source.describe(position)}: {error}. Replace or remove it."
            raise InputError(message) from error

    def _transformed(self, index: int) -> Sample:
        try:
            return self.pipeline(self.read_untransformed(index))
        except Exception as error:
            error.add_note(f"This happened while loading {self.describe(index)}.")
            raise

    def _locate(self, index: int) -> tuple[DataSource, int]:
        position = index + len(self) if index < 0 else int(index)
        for source in self.sources:
            if 0 <= position < len(source):
                return source, position
            position -= len(source)
        raise IndexError(f"there is no sample {index} among {len(self)}")
