"""The data sets of a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from expframe.data.dataset import DataSource, SplitDataset
from expframe.errors import InputError
from expframe.interfaces.dataset import HasHoldoutGroups
from expframe.interfaces.protocols import describe_misspelling, offers
from expframe.utils.seeding import generator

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

    def dropped_by_datasets(self) -> dict[str, dict[str, int]]:
        return {name: split.dropped for name, split in self.by_name().items() if split.dropped}

    def dropped_examples(self) -> dict[str, dict[str, list[str]]]:
        named = {name: split.dropped_examples for name, split in self.by_name().items()}
        return {name: examples for name, examples in named.items() if examples}

    def fingerprints(self) -> dict[str, str]:
        return {name: dataset.fingerprint for name, dataset in self.by_name().items()}


def split_holdout(whole: DataSource, share: float, seed: int) -> tuple[DataSource, DataSource]:
    """(train, val). The samples of one group, such as the warps of one photo, stay together."""
    if misspelling := describe_misspelling(whole.dataset, HasHoldoutGroups):
        raise InputError(f"{misspelling} Without it, data.holdout would split groups. Rename it.")
    has_groups = offers(dataset := whole.dataset, HasHoldoutGroups)
    names = dataset.holdout_groups if has_groups else whole.indices
    groups, group_of_sample = np.unique(names, return_inverse=True)
    held_count = round(len(groups) * share)
    if not 0 < held_count < len(groups):
        raise InputError(
            f"data.holdout={share} of {len(whole)} samples leaves a split empty. Change it.",
            "data.holdout",
        )
    held_groups = generator(seed, "holdout").permutation(len(groups))[:held_count]
    is_held = np.isin(group_of_sample, held_groups)
    train, val = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    return replace(whole, indices=train), replace(whole, indices=val)
