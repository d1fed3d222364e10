"""Which samples make each epoch, step and shard: all functions of the seed alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch.utils.data

from expframe.data.dataset import Indices, SeededIndex, SplitDataset
from expframe.data.samplers import Sampler
from expframe.errors import InputError
from expframe.utils.seeding import derive_seeds, generator


@dataclass(frozen=True)
class SeededIndices:
    """The seeds are derived as they are read, and so by a loader worker if there is one."""

    indices: list[int]
    key: tuple[int | str, ...]
    positions: range

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[SeededIndex]:
        return map(SeededIndex, self.indices, derive_seeds(self.key, self.positions))


class EpochOrder:
    """The order of each epoch's samples. The sampler goes over each source again and again, and an
    epoch takes the next slice of that. So short epochs and mixtures see samples equally often."""

    def __init__(
        self, dataset: SplitDataset, sampler: Sampler, seed: int, fraction: float = 1
    ) -> None:
        self._sources, self.sampler, self._seed = dataset.sources, sampler, seed
        self._pass_lengths = [len(self._pass(source, 0)) for source in range(len(self._sources))]
        self.length = max(1, round(sum(self._pass_lengths) * fraction))
        weights = np.cumsum([0, *(source.weight for source in self._sources)])
        self._counts = np.diff(np.round(weights / weights[-1] * self.length)).astype(int)
        for source, count in zip(self._sources, self._counts, strict=True):
            if count == 0:
                raise InputError(f"{source.key} is never drawn. Raise its weight.", source.key)

    def indices(self, epoch: int) -> Indices:
        offsets = np.cumsum([0, *map(len, self._sources)])
        slices = [self._epoch_slice(n, epoch) + offsets[n] for n in range(len(self._sources))]
        if len(slices) == 1:
            return np.asarray(slices[0])
        # The sources are interleaved at random, and each keeps its sampler's order.
        owners = np.repeat(np.arange(len(slices)), self._counts)
        generator(self._seed, "mix", epoch).shuffle(owners)
        mixed = np.empty(self.length, np.int64)
        mixed[np.argsort(owners, kind="stable")] = np.concatenate(slices)
        return mixed

    def seeded_indices(self, epoch: int, indices: Indices, positions: range) -> SeededIndices:
        chosen = indices[positions.start : positions.stop : positions.step].tolist()
        return SeededIndices(chosen, (self._seed, "sample", epoch), positions)

    def _pass(self, source: int, number: int) -> Indices:
        rng = generator(self._seed, "order", source, number)
        return np.asarray(self.sampler.order(self._sources[source], rng), np.int64)

    def _epoch_slice(self, source: int, epoch: int) -> Indices:
        count, length = self._counts[source], self._pass_lengths[source]
        first, start = divmod(epoch * count, length)
        passes = [self._pass(source, first + n) for n in range(math.ceil((start + count) / length))]
        if any(len(indices) != length for indices in passes):
            raise InputError("The sampler's passes differ in length. Make them equal.", "sampler")
        return np.concatenate(passes)[start : start + count]


class BatchPlan:
    """Cuts epochs into global batches, and those into shards."""

    def __init__(self, order: EpochOrder, batch_size: int, shards: int) -> None:
        if order.length < shards:
            raise InputError(
                f"An epoch of {order.length} samples cannot fill train.shards={shards}. Lower it."
            )
        self._order, self._batch_size, self.shards = order, batch_size, shards
        self.epoch_length = order.length
        full_batches, rest = divmod(order.length, batch_size)
        # BatchNorm cannot train on one sample, so a smaller rest joins the batch before it.
        self.steps_per_epoch = max(1, full_batches + (rest >= 2 * shards))

    def batch_positions(self, step: int) -> range:
        """The step's slice of its epoch's order."""
        batch = step % self.steps_per_epoch
        begin, is_last = batch * self._batch_size, batch == self.steps_per_epoch - 1
        return range(begin, self._order.length if is_last else begin + self._batch_size)

    def indices(self, start: int, stop: int, shards: range) -> Iterator[list[SeededIndices]]:
        """For each step, the indices of each of the given shards."""
        for step in range(start, stop):
            epoch, batch = divmod(step, self.steps_per_epoch)
            if step == start or batch == 0:
                indices = self._order.indices(epoch)
            positions = self.batch_positions(step)
            by_shard = (positions[shard :: self.shards] for shard in shards)
            yield [self._order.seeded_indices(epoch, indices, part) for part in by_shard]


class RankSampler(torch.utils.data.Sampler[int]):
    """An epoch's order for a user's own `DataLoader`: of D ranks, rank d takes d, d + D, ..."""

    def __init__(self, order: EpochOrder, rank: int, ranks: int, drop_last: bool) -> None:
        self._order, self._epoch = order, 0
        end = order.length - order.length % ranks if drop_last else order.length
        self._positions = range(rank, end, ranks)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[int]:
        indices = self._order.indices(self._epoch)
        return iter(self._order.seeded_indices(self._epoch, indices, self._positions))
