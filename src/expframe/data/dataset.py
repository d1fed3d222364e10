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
class Subset:
    """Some or all samples of one data set."""

    key: str  # its node in the config, such as `dataset`
    source: Any  # the user's data set
    indices: Indices
    origin: str
    """Where the data is from. Stands in for a fingerprint when the source has none."""
    weight: float = 1.0

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def labels(self) -> Indices | None:
        is_labelled = offers(self.source, protocols.HasLabels)
        labels = self.source.labels if is_labelled else getattr(self.source, "targets", None)
        return None if labels is None else np.asarray(labels)[self.indices]

    @property
    def aspect_ratios(self) -> NDArray[np.float64] | None:
        if not offers(self.source, protocols.HasAspectRatios):
            return None
        return np.asarray(self.source.aspect_ratios, np.float64)[self.indices]

    @property
    def fingerprint(self) -> str:
        source = self.source
        content = source.fingerprint if offers(source, protocols.HasFingerprint) else self.origin
        return hashlib.sha256(str(content).encode() + self.indices.tobytes()).hexdigest()[:16]

    @cached_property
    def reads_stacked(self) -> bool:
        """Not if a subclass has changed `__getitem__` and left `read_stacked` as it was."""
        names = ("read_stacked", "__getitem__")
        owners = (vars(kind) for kind in type(self.source).__mro__)
        return "read_stacked" in next((members for members in owners if members.keys() & names), ())

    def describe(self, position: int) -> str:
        index = int(self.indices[position])
        if offers(self.source, protocols.DescribesSamples):
            return str(self.source.describe(index))
        return f"sample {index} of {self.key}"

    def read(self, position: int) -> Sample:
        item = self.source[int(self.indices[position])]
        if isinstance(item, tuple) and len(item) == 2:  # as torchvision's data sets give
            return {"image": item[0], "label": item[1]}
        if not isinstance(item, dict):
            raise InputError(f"{self.key} gives a {type(item).__name__}. Return a dict.", self.key)
        return item


class SplitDataset(Dataset[Sample]):
    """One split: its subsets end to end, and the transforms that their samples go through."""

    def __init__(self, subsets: Sequence[Subset], pipeline: Callable[[Sample], Sample]) -> None:
        self.subsets = list(subsets)
        self.pipeline = pipeline
        self.is_stacking = False  # whether the latest batch was read and transformed as one array
        self._batched_pipeline = None
        if len(subsets) == 1 and subsets[0].reads_stacked and isinstance(pipeline, Pipeline):
            self._batched_pipeline = pipeline.batched

    def __len__(self) -> int:
        return sum(len(subset) for subset in self.subsets)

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
        batched = self._batched_pipeline
        if batched is not None and indices and 0 <= min(indices) <= max(indices) < len(self):
            (subset,) = self.subsets
            arrays = subset.source.read_stacked(subset.indices[indices])
            self.is_stacking = arrays["image"].shape[1:] == (3, *batched.size)
            if self.is_stacking:
                images = batched(arrays.pop("image"), [index.seed for index in indices])
                others = {key: torch.as_tensor(values) for key, values in arrays.items()}
                return Stacked({"image": images, **others})
            self._batched_pipeline = None
        return [self._transformed(index) for index in indices]

    @property
    def fingerprint(self) -> str:
        return "+".join(subset.fingerprint for subset in self.subsets)

    @property
    def dropped(self) -> dict[str, int]:
        sources = (subset.source for subset in self.subsets)
        counts = (source.dropped for source in sources if offers(source, protocols.CountsDropped))
        return dict(sum((Counter(count) for count in counts if isinstance(count, dict)), Counter()))

    def describe(self, index: int) -> str:
        subset, position = self._locate(index)
        return subset.describe(position)

    def read_untransformed(self, index: int) -> Sample:
        if isinstance(index, SeededIndex):
            seed_host(index.seed)
        subset, position = self._locate(index)
        try:
            return subset.read(position)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            message = f"Cannot read {subset.describe(position)}: {error}. Replace or remove it."
            raise InputError(message) from error

    def _transformed(self, index: int) -> Sample:
        try:
            return self.pipeline(self.read_untransformed(index))
        except Exception as error:
            error.add_note(f"This happened while loading {self.describe(index)}.")
            raise

    def _locate(self, index: int) -> tuple[Subset, int]:
        position = index + len(self) if index < 0 else int(index)
        for subset in self.subsets:
            if 0 <= position < len(subset):
                return subset, position
            position -= len(subset)
        raise IndexError(f"there is no sample {index} among {len(self)}")
