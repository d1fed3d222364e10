"""Keeping the samples that are scored out of training."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from expframe.data.dataset import SplitDataset
from expframe.data.splits import Splits
from expframe.errors import InputError
from expframe.utils.problems import reading_on

_MUCH = 0.25  # of a split. Fewer copies are an accident, and more are one set under two names.
OVERFIT_REMEDY = "If you mean to score what is trained on, add data.overfit=true."


def without_copies_of_scored(splits: Splits) -> Splits:
    if splits.train is None:
        return splits
    views = {name: _without_copies(view, splits) for name, view in splits.unlabelled.items()}
    return replace(splits, train=_without_copies(splits.train, splits), unlabelled=views)


def _without_copies(train: SplitDataset, splits: Splits) -> SplitDataset:
    trained, scored = train.keys, {name: split.keys for name, split in _scored(splits).items()}
    if not (is_copy := np.isin(trained, np.concatenate(list(scored.values())))).any():
        return train
    for name, keys in scored.items():
        is_trained = np.isin(keys, trained)
        if is_trained.mean() > _MUCH or (is_trained.any() and is_copy.mean() > _MUCH):
            place = "the training split" if train is splits.train else "the unlabelled images"
            with reading_on():
                raise InputError(
                    f"{_count(name, is_trained)} are in {place} too: "
                    f"{_examples(splits.by_name()[name], is_trained)}. Separate the splits, or "
                    f"validate on a share of the training set with data.holdout. {OVERFIT_REMEDY}"
                )
            return train
    by_source = np.split(is_copy, np.cumsum(list(map(len, train.sources)))[:-1])
    sources = [
        replace(source, indices=source.indices[~copies], copies_left_out=int(copies.sum()))
        for source, copies in zip(train.sources, by_source, strict=True)
    ]
    return SplitDataset([source for source in sources if len(source)], train.pipeline)


def require_unseen_by_weights(splits: Splits, weights: str) -> None:
    """Unless the config names the training split for scoring."""
    if not len(splits.history.trained):
        return
    for name, split in _scored(splits).items():
        (source,) = split.sources
        if source.content.arguments.get("split") == "train" and len(source) == len(source.dataset):
            continue
        if (is_trained := np.isin(split.keys, splits.history.trained)).any():
            raise InputError(
                f"{weights} was trained on {_count(name, is_trained)}: "
                f"{_examples(split, is_trained)}\nRestore the splits that it had, or take these "
                f"samples out. {OVERFIT_REMEDY}"
            )


def _scored(splits: Splits) -> dict[str, SplitDataset]:
    return {name: split for name, split in splits.by_name().items() if name != "train"}


def _count(name: str, marked: NDArray[np.bool_]) -> str:
    return f"{marked.sum()} of the {len(marked)} samples of {name}"


def _examples(split: SplitDataset, marked: NDArray[np.bool_]) -> str:
    return ", ".join(split.describe(int(index)) for index in np.flatnonzero(marked)[:3])
