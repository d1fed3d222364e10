"""A user's data sets as the core sees them: named, seeded per sample, and transformed."""

import hashlib
import pickle
import random
from collections import Counter
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset, IterableDataset, Subset, TensorDataset

from expframe.data.content import Content, Keys
from expframe.data.pipeline import Pipeline
from expframe.data.stacked import StackedSamples
from expframe.errors import InputError
from expframe.interfaces import dataset as protocols
from expframe.interfaces.protocols import offers
from expframe.interfaces.task import Sample
from expframe.utils.seeding import host_generators_preserved, seed_host, seed_own_generators
from expframe.utils.spacing import evenly_spaced

Indices = NDArray[np.int64]


def class_facts(dataset: Any) -> dict[str, Any]:
    """For the `read_facts` of a task whose data sets name their `classes`."""
    if not hasattr(dataset, "classes"):
        name = type(dataset).__name__
        raise InputError(f"{name} has no 'classes' attribute. Set it to the classes' names.")
    return {"classes": list(map(str, dataset.classes)), "num_classes": len(dataset.classes)}


def refuse_stream(dataset: Any, name: str) -> None:
    has_indices = isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
    if isinstance(dataset, IterableDataset) or (isinstance(dataset, Iterable) and not has_indices):
        raise InputError(
            f"{name} is a stream ({type(dataset).__name__}), whose order would depend on the ranks "
            "and the workers, and which a resume could not enter.\n"
            "For tar shards use dataset=webdataset, and for Parquet or Arrow files "
            "dataset=huggingface. Both read from a disk or an object store.\n"
            "For other data, write a class with __len__ and __getitem__."
        )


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
    content: Content
    weight: float = 1.0
    copies_left_out: int = 0

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def labels(self) -> Indices | None:
        labels = _labels_of(self.dataset)
        return None if labels is None else labels[self.indices]

    @property
    def aspect_ratios(self) -> NDArray[np.float64] | None:
        if not offers(self.dataset, protocols.HasAspectRatios):
            return None
        return np.asarray(self.dataset.aspect_ratios, np.float64)[self.indices]

    @property
    def shard_numbers(self) -> Indices | None:
        if not offers(dataset := self.dataset, protocols.HasShards):
            return None
        return np.asarray(dataset.shard_of)[self.indices]

    def spread(self, count: int) -> list[int]:
        """A few positions from all over it, or from its last shard, so that no other is fetched."""
        if (shards := self.shard_numbers) is None:
            return evenly_spaced(len(self), count)
        last = np.flatnonzero(shards == shards[-1])
        return list(last[evenly_spaced(len(last), count)].tolist())

    @property
    def fingerprint(self) -> str:
        has_own = offers(dataset := self.dataset, protocols.HasFingerprint)
        content = dataset.fingerprint if has_own else self.fallback_fingerprint
        return hashlib.sha256(str(content).encode() + self.indices.tobytes()).hexdigest()[:16]

    @property
    def keys(self) -> Keys:
        return self.content.keys[self.indices]

    @cached_property
    def digest(self) -> str:
        return self.content.digest(self.indices)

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
        seed_own_generators(self.dataset)
        item = self.dataset[int(self.indices[position])]
        if isinstance(item, tuple) and len(item) == 2:  # as torchvision's data sets give
            return {"image": item[0], "label": item[1]}
        if not isinstance(item, dict):
            raise InputError(f"{self.key} gives a {type(item).__name__}. Return a dict.", self.key)
        return item


class SplitDataset(Dataset[Sample]):
    """One split: its sources end to end, and the transforms that their samples go through."""

    def __init__(self, sources: Sequence[DataSource], pipeline: Pipeline) -> None:
        self.sources, self.pipeline = list(sources), pipeline
        self.reads_stacked = len(sources) == 1 and sources[0].reads_stacked  # until one is unfit
        self.last_was_stacked = False

    def __len__(self) -> int:
        return sum(len(source) for source in self.sources)

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        # A sampler that is not ours gives no seeds.
        seeded = [
            n if isinstance(n, SeededIndex) else SeededIndex(n, random.getrandbits(64))
            for n in indices
        ]
        with host_generators_preserved():
            return self.pipeline.finish_samples(self.read_batch(seeded), [n.seed for n in seeded])

    def read_batch(self, indices: Sequence[SeededIndex]) -> Sequence[Sample]:
        """Samples that still lack the batch transforms. It may reseed the global generators."""
        if self.reads_stacked and 0 <= min(indices) <= max(indices) < len(self):
            (source,) = self.sources
            arrays = source.dataset.read_stacked(source.indices[indices])
            self.reads_stacked = self.pipeline.leaves_alone(arrays["image"].shape[:1:-1])
            self.last_was_stacked = self.reads_stacked
            if self.reads_stacked:
                return StackedSamples(arrays)
        return [self._transformed(index) for index in indices]

    @property
    def fingerprint(self) -> str:
        return "+".join(source.fingerprint for source in self.sources)

    @property
    def keys(self) -> Keys:
        return np.concatenate([source.keys for source in self.sources])

    @property
    def is_test_split(self) -> bool:
        datasets = (source.dataset for source in self.sources)
        return any(offers(d, protocols.MayBeTestSplit) and d.is_test_split for d in datasets)

    @property
    def dropped(self) -> dict[str, int]:
        datasets = (source.dataset for source in self.sources)
        counts = (d.dropped for d in datasets if offers(d, protocols.CountsDropped))
        copies = Counter({"copies of scored samples": sum(s.copies_left_out for s in self.sources)})
        return dict(+sum((Counter(count) for count in counts if isinstance(count, dict)), copies))

    @property
    def dropped_examples(self) -> dict[str, list[str]]:
        datasets = (source.dataset for source in reversed(self.sources))
        named = (d.dropped_examples for d in datasets if offers(d, protocols.NamesDropped))
        return {reason: list(names) for examples in named for reason, names in examples.items()}

    def spread(self, count: int) -> list[int]:
        if all(source.shard_numbers is None for source in self.sources):
            return evenly_spaced(len(self), count)
        offsets, each = np.cumsum([0, *map(len, self.sources)]), count // len(self.sources)
        return [int(offsets[n] + p) for n, s in enumerate(self.sources) for p in s.spread(each)]

    def describe(self, index: int) -> str:
        source, position = self._locate(index)
        return source.describe(position)

    def describe_source(self, index: int) -> str:
        source, _ = self._locate(index)
        return f"{source.key} ({type(source.dataset).__name__})"

    def read_untransformed(self, index: int) -> Sample:
        if isinstance(index, SeededIndex):
            seed_host(index.seed)
        source, position = self._locate(index)
        try:
            return self.pipeline.adopt(source.read(position))
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            message = f"Cannot read {source.describe(position)}: {error}. Replace or remove it."
            raise InputError(message) from error

    def _transformed(self, index: int) -> Sample:
        try:
            return self.pipeline.begin(self.read_untransformed(index))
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


def _labels_of(dataset: Any) -> NDArray[Any] | None:
    if type(dataset) is Subset and (of_all := _labels_of(dataset.dataset)) is not None:
        return of_all.take(np.asarray(dataset.indices), axis=0)
    if type(dataset) is TensorDataset:
        return np.asarray(dataset.tensors[-1].cpu())
    is_labelled = offers(dataset, protocols.HasLabels)
    labels = dataset.labels if is_labelled else getattr(dataset, "targets", None)
    return None if labels is None else np.asarray(labels)
