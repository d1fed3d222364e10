"""The data sets of a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from expframe.data.content import Keys
from expframe.data.dataset import DataSource, SplitDataset
from expframe.data.io.accounting import FileDataset
from expframe.errors import InputError
from expframe.interfaces.dataset import HasHoldoutGroups
from expframe.interfaces.protocols import describe_misspelling, offers
from expframe.migration import SPLIT_RULES
from expframe.utils.seeding import generator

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

    def digests(self) -> dict[str, str]:
        splits = self.by_name().items()
        return {name: "+".join(source.digest for source in split.sources) for name, split in splits}


def split_holdout(
    whole: DataSource, share: float, seed: int, history: History
) -> tuple[DataSource, DataSource]:
    """(train, val). Weights are scored on what their run held out, whatever was added since."""
    if (stored := history.held_out) is None:
        by_group = history.rules > 1 or not isinstance(whole.dataset, FileDataset)
        is_held = _draw_holdout(whole, share, seed, by_group)
    else:
        is_held = np.isin(whole.content.distinct_keys, stored)
    train, val = (replace(whole, indices=np.flatnonzero(mask)) for mask in (~is_held, is_held))
    is_intact = history.holdout_fingerprint in (None, val.fingerprint)
    if not is_intact or (stored is not None and len(val) < len(stored)):
        raise InputError(
            "The samples that the run held out have changed or gone, and another draw would score "
            "what it trained on. Restore them, or score other data with data.holdout=null.",
            "data.holdout",
        )
    return train, val


def _draw_holdout(whole: DataSource, share: float, seed: int, by_group: bool) -> NDArray[np.bool_]:
    """The samples of one group, such as the warps of one photo, stay together."""
    if misspelling := describe_misspelling(whole.dataset, HasHoldoutGroups):
        raise InputError(f"{misspelling} Without it, data.holdout would split groups. Rename it.")
    has_groups = offers(dataset := whole.dataset, HasHoldoutGroups) and by_group
    names = dataset.holdout_groups if has_groups else whole.indices
    groups, group_of_sample = np.unique(names, return_inverse=True)
    held_count = round(len(groups) * share)
    if not 0 < held_count < len(groups):
        raise InputError(
            f"data.holdout={share} of {len(groups)} {'groups of ' * has_groups}samples leaves a "
            "split empty. Change it.",
            "data.holdout",
        )
    held_groups = generator(seed, "holdout").permutation(len(groups))[:held_count]
    return np.isin(group_of_sample, held_groups)
