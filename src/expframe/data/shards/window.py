"""An order that reads shards in turn and shuffles within a window that slides over them."""

import bisect

import numpy as np
from numpy.typing import NDArray

from expframe.errors import InputError

Numbers = NDArray[np.int64]

_MAX_SKEW = 0.1
"""The chi-squared distance that the classes in a window may have from those of the whole set."""


def windowed_order(shard_of: Numbers, window: int, rng: np.random.Generator) -> Numbers:
    """Each sample is drawn at a random time at which its shard is open."""
    present = np.flatnonzero(np.bincount(shard_of))
    opens, closes = np.zeros((2, present[-1] + 1), np.float32)
    turns = rng.permutation(present)
    opens[turns], closes[turns] = _open_times(len(present), window)
    times = rng.random(len(shard_of))
    times *= (closes - opens)[shard_of]
    times += opens[shard_of]
    return np.argsort(times, kind="stable")


def _open_times(shards: int, window: int) -> tuple[Numbers, Numbers]:
    """One shard opens as another closes, so that `window` are open from the first to the last."""
    turns, window = np.arange(shards), min(window, shards)
    return np.maximum(turns, window - 1), np.minimum(turns + window, shards)


def require_classes_mixed(key: str, shard_of: Numbers, labels: Numbers | None, window: int) -> None:
    """A model that sees a few classes at a time forgets the others."""
    if labels is None or labels.ndim != 1 or labels.dtype.kind not in "iu":
        return
    skew, shards = _skew_of_shards(shard_of, labels)
    windows = range(1, shards + 1)
    needed = 1 + bisect.bisect(windows, False, key=lambda w: skew * _left(shards, w) <= _MAX_SKEW)
    if window < needed:
        raise InputError(
            f"The shards of {key} are sorted by class, so a window of {window} would show the "
            f"model a few classes at a time. Of these {shards} shards it needs "
            f"sampler.window={needed}. Or write them again with the samples shuffled.",
            "sampler.window",
        )


def _skew_of_shards(shard_of: Numbers, labels: Numbers) -> tuple[float, int]:
    """The mean distance of a shard's classes from the whole set's, beyond what chance gives."""
    totals, sizes = np.bincount(labels), np.bincount(shard_of)
    shares, ends = totals[totals > 0] / len(labels), sizes.cumsum()[:-1]
    statistic = 0.0
    for own in filter(len, np.split(labels[np.argsort(shard_of, kind="stable")], ends)):
        counts = np.bincount(own, minlength=len(totals))[totals > 0]
        statistic += ((counts - len(own) * shares) ** 2 / (len(own) * shares)).sum()
    shards = int(np.count_nonzero(sizes))
    chance = (shards - 1) * (len(shares) - 1)
    return max(0.0, statistic - chance - 4 * np.sqrt(2 * chance)) / len(labels), shards


def _left(shards: int, window: int) -> float:
    """The share of the shards' skew that is left in a window, on average over the samples."""
    if window >= shards:
        return 0.0
    opens, closes = _open_times(shards, window)
    rates, ends = 1 / (closes - opens), np.arange(window, shards + 1)
    sums, squares = (np.cumsum([0, *values]) for values in (rates, rates**2))
    drawn, squared = (total[ends] - total[ends - window] for total in (sums, squares))
    return float(((squared / drawn).sum() - 1) / (shards - 1))
