"""Which shards a split's samples need fetched, and whether the cache has room for them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from expframe.data.dataset import Indices, SplitDataset
from expframe.data.shards.dataset import ShardDataset
from expframe.data.shards.read_ahead import Need, ReadAhead
from expframe.errors import InputError

T = TypeVar("T", bound=Sequence[Iterable[int]])
R = TypeVar("R")


def is_fetched(split: SplitDataset) -> bool:
    datasets = (source.dataset for source in split.sources)
    return any(isinstance(dataset, ShardDataset) and any(dataset.needs) for dataset in datasets)


def with_shards_fetched(
    split: SplitDataset,
    requests: Iterable[T],
    read: Callable[[Iterable[T]], Iterable[R]],
    on_wait: Callable[[], None] = lambda: None,
) -> Iterable[R]:
    """What `read` gives for the requests, each of which is some lists of indices."""
    if not is_fetched(split):
        return read(requests)

    def needs_of(request: T) -> list[Need]:
        indices = np.fromiter(chain.from_iterable(request), np.int64)
        return [need for need, _, _ in _uses(split, indices)]

    return ReadAhead(requests, needs_of, on_wait).responses(read)


def require_room_in_cache(split: SplitDataset, epoch: Callable[[], Indices]) -> None:
    """Otherwise each batch would fetch shards again that an earlier one had."""
    if not is_fetched(split) or not (uses := list(_uses(split, epoch()))):
        return
    changes = [(first, need.shard.copy_size) for need, first, _ in uses]
    changes += [(last + 1, -need.shard.copy_size) for need, _, last in uses]
    open_at_once = np.cumsum([change for _, change in sorted(changes)]).max()
    sizes = [need.shard.copy_size for need, _, _ in uses]
    # One more is being fetched, and one is for an evaluation.
    needed = min(sum(sizes), open_at_once + 2 * max(sizes))
    if needed > (budget := uses[0][0].cache.budget):
        fitting = int(budget // max(sizes)) - 2
        window = f", or use sampler=shard_window sampler.window={fitting}" if fitting > 0 else ""
        raise InputError(
            f"The sampler draws from more shards at once than data.shard_cache_mb={budget / 1e6:g} "
            f"holds. Raise that to {math.ceil(needed / 1e6)}{window}.",
            "data.shard_cache_mb",
        )


def _uses(split: SplitDataset, indices: Indices) -> Iterator[tuple[Need, int, int]]:
    """Each shard, with the first and the last position at which `indices` has a sample of it."""
    offset = 0
    for source in split.sources:
        if isinstance(dataset := source.dataset, ShardDataset):
            positions = np.flatnonzero((indices >= offset) & (indices < offset + len(source)))
            numbers = dataset.shard_of[source.indices[indices[positions] - offset]]
            firsts, lasts = np.full((2, len(dataset.shards)), [[len(indices)], [-1]])
            np.minimum.at(firsts, numbers, positions)
            np.maximum.at(lasts, numbers, positions)
            for number in np.flatnonzero(lasts >= 0):
                if need := dataset.needs[number]:
                    yield need, int(firsts[number]), int(lasts[number])
        offset += len(source)
