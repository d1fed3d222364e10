"""The data sets of a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from expframe.data.content import Keys
from expframe.data.dataset import SplitDataset
from expframe.migration import SPLIT_RULES

Facts = Mapping[str, Any]
"""What the task and the model must know about the data, such as its classes: `Task.read_facts`."""


@dataclass(frozen=True)
class History:
    """What an earlier start, or the run that the weights come from, did with the data."""

    rules: int = SPLIT_RULES
    trained: Keys = field(default_factory=lambda: np.empty(0, np.uint64))
    held_out: Keys | None = None
    holdout_fingerprint: str | None = None  # all that is known, if `held_out` was not stored


@dataclass(frozen=True)
class Splits:
    facts: Facts
    train: SplitDataset | None  # None in a run that only evaluates
    val: SplitDataset
    extra_val: Mapping[str, SplitDataset] = field(default_factory=dict)
    test: SplitDataset | None = None
    history: History = field(default_factory=History)
    unlabelled: Mapping[str, SplitDataset] = field(default_factory=dict)
    """By view. All have the same samples, under other transforms."""
    folds: int | None = None  # if `val` is one fold of so many

    def with_views(self) -> dict[str, SplitDataset]:
        views = {f"unlabelled/{name}": view for name, view in self.unlabelled.items()}
        return self.by_name() | views

    def by_name(self) -> dict[str, SplitDataset]:
        extra = {f"val/{name}": dataset for name, dataset in self.extra_val.items()}
        named = {"train": self.train, "val": self.val, **extra, "test": self.test}
        return {name: dataset for name, dataset in named.items() if dataset is not None}

    def sizes(self) -> dict[str, int]:
        return {name: len(dataset) for name, dataset in self._with_unlabelled().items()}

    def dropped_by_datasets(self) -> dict[str, dict[str, int]]:
        splits = self._with_unlabelled().items()
        return {name: split.dropped for name, split in splits if split.dropped}

    def dropped_examples(self) -> dict[str, dict[str, list[str]]]:
        named = {name: split.dropped_examples for name, split in self.by_name().items()}
        return {name: examples for name, examples in named.items() if examples}

    def fingerprints(self) -> dict[str, str]:
        return {name: dataset.fingerprint for name, dataset in self.by_name().items()}

    def digests(self) -> dict[str, str]:
        """With folds, also of what all folds share: the data that was cut, and the mixed sets."""
        splits = self._with_unlabelled().items()
        digests = {name: "+".join(s.digest for s in split.sources) for name, split in splits}
        if self.folds and (fold := self.val.sources[0]).key == "dataset":
            whole = fold.content.digest(np.arange(len(fold.dataset)))
            mixed = self.train.sources[1:] if self.train else []
            digests["folds"] = "+".join([whole, *(source.digest for source in mixed)])
        return digests

    def _with_unlabelled(self) -> dict[str, SplitDataset]:
        return self.by_name() | dict(zip(["unlabelled"], self.unlabelled.values(), strict=False))
