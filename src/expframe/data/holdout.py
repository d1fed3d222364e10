"""Cutting one data set into parts: a holdout, the folds of a cross-validation, a labelled share."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from expframe.data.dataset import DataSource, Indices
from expframe.data.io.accounting import FileDataset
from expframe.data.splits import History
from expframe.errors import InputError
from expframe.interfaces.dataset import HasHoldoutGroups
from expframe.interfaces.protocols import describe_misspelling, offers
from expframe.utils.seeding import generator

Mask = NDArray[np.bool_]


def split_off(
    whole: DataSource, draw: Callable[[], Mask], history: History
) -> tuple[DataSource, DataSource]:
    """(train, val). Weights are scored on what their run held out, whatever was added since."""
    stored = history.held_out
    is_held = draw() if stored is None else np.isin(whole.content.distinct_keys, stored)
    train, val = (replace(whole, indices=np.flatnonzero(mask)) for mask in (~is_held, is_held))
    is_intact = history.holdout_fingerprint in (None, val.fingerprint)
    if not is_intact or (stored is not None and len(val) < len(stored)):
        raise InputError(
            "The samples that the run held out have changed or gone, and another draw would score "
            "what it trained on. Restore them, or score other data with data.holdout=null "
            "data.folds=null.",
            "data.holdout",
        )
    return train, val


def draw_holdout(whole: DataSource, share: float, seed: int, split_rules: int) -> Mask:
    """The samples of one group, such as the warps of one photo, stay together."""
    names = groups_of(whole)
    has_groups = names is not None and (
        split_rules > 1 or not isinstance(whole.dataset, FileDataset)
    )
    groups, group_of_sample = np.unique(names if has_groups else whole.indices, return_inverse=True)
    held_count = round(len(groups) * share)
    if not 0 < held_count < len(groups):
        raise InputError(
            f"data.holdout={share} of {len(groups)} {'groups of ' * has_groups}samples leaves a "
            "split empty. Change it.",
            "data.holdout",
        )
    held_groups = generator(seed, "holdout").permutation(len(groups))[:held_count]
    return np.isin(group_of_sample, held_groups)


def draw_fold(whole: DataSource, folds: int, fold: int, seed: int) -> Mask:
    """Each class is spread evenly over the folds, as far as that keeps the groups together."""
    rng, classes, names = generator(seed, "folds"), _classes(whole), groups_of(whole)
    groups, group_of_sample = np.unique(
        whole.indices if names is None else names, return_inverse=True
    )
    if len(groups) < folds:
        kind = "samples" if names is None else "groups of samples"
        raise InputError(f"data.folds={folds} is more than the {len(groups)} {kind}.", "data.folds")
    if len(groups) == len(whole):
        return np.isin(np.arange(len(whole)), _by_class(classes, rng)[fold::folds])
    return np.asarray(_deal_groups(group_of_sample, classes, folds, rng)[group_of_sample] == fold)


def labelled_share(source: DataSource, count: int, seed: int) -> DataSource:
    if count > len(source):
        message = f"data.labelled={count} is more than the {len(source)} training samples."
        raise InputError(f"{message} Lower it.", "data.labelled")
    ordered = _by_class(_classes(source), generator(seed, "labelled"))
    chosen = ordered[(2 * np.arange(count) + 1) * len(source) // (2 * count)]
    return replace(source, indices=source.indices[np.sort(chosen)])


def groups_of(whole: DataSource) -> Any:
    if misspelling := describe_misspelling(dataset := whole.dataset, HasHoldoutGroups):
        raise InputError(f"{misspelling} Without it, data.holdout would split groups. Rename it.")
    return dataset.holdout_groups if offers(dataset, HasHoldoutGroups) else None


def _classes(source: DataSource) -> Indices:
    """Counted from 0. All samples share one where their labels are no classes."""
    labels = None
    with suppress(ValueError):  # a list of labels for each sample
        labels = source.labels
    if labels is None or labels.ndim != 1 or labels.dtype.kind not in "biuUS":
        return np.zeros(len(source), np.int64)
    return np.unique(labels, return_inverse=True)[1]


def _by_class(classes: Indices, rng: np.random.Generator) -> Indices:
    """Positions, with the classes one after another and each shuffled."""
    shuffled = rng.permutation(len(classes))
    return shuffled[np.argsort(classes[shuffled], kind="stable")]


def _deal_groups(
    group_of_sample: Indices, classes: Indices, folds: int, rng: np.random.Generator
) -> Indices:
    """Each group's fold. From the largest down, a group goes to the fold that has the least of its
    classes so far, or of those to the smallest."""
    sizes, totals = np.bincount(group_of_sample), np.bincount(classes)
    members = np.split(classes[np.argsort(group_of_sample)], np.cumsum(sizes)[:-1])
    counts, fold_of = np.zeros((folds, len(totals))), np.empty(len(sizes), np.int64)
    shuffled = rng.permutation(len(sizes))
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        own = np.bincount(members[group], minlength=len(totals))
        fold_of[group] = np.lexsort((counts.sum(axis=1), counts @ (own / totals**2)))[0]
        counts[fold_of[group]] += own
    return fold_of
