"""The data sets of a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from expframe.data.dataset import SplitDataset

Facts = Mapping[str, Any]
"""What the task and the model must know about the data, such as its classes: `Task.read_facts`."""


@dataclass(frozen=True)
class Splits:
    facts: Facts
    train: SplitDataset | None  # None in a run that only evaluates
    val: SplitDataset
    extra_val: Mapping[str, SplitDataset] = field(default_factory=dict)
    test: SplitDataset | None = None

    def by_name(self) -> dict[str, SplitDataset]:
        extra = {f"val/{name}": dataset for name, dataset in self.extra_val.items()}
        named = {"train": self.train, "val": self.val, **extra, "test": self.test}
        return {name: dataset for name, dataset in named.items() if dataset is not None}

    def sizes(self) -> dict[str, int]:
        return {name: len(dataset) for name, dataset in self.by_name().items()}

    def dropped(self) -> dict[str, dict[str, int]]:
        return {
            name: dataset.dropped for name, dataset in self.by_name().items() if dataset.dropped
        }

    def fingerprints(self) -> dict[str, str]:
        return {name: dataset.fingerprint for name, dataset in self.by_name().items()}
