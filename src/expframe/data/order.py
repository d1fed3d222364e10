"""Which samples make each epoch, step and shard: all functions of the seed alone."""

import math
from collections.abc import Iterator

import numpy as np
import torch.utils.data

from expframe.data.dataset import Draw, Indices, Samples
from expframe.data.samplers import Sampler
from expframe.errors import InputError
from expframe.utils.seeding import derive_seeds, generator


class EpochOrder:
    """Each part of the data is an endless run of its sampler's passes, and each epoch takes the
    next stretch of every run. So short epochs and mixtures still see all samples equally often."""

    def __init__(self, samples: Samples, sampler: Sampler, seed: int, fraction: float = 1) -> None:
        self._parts, self._sampler, self._seed = samples.parts, sampler, seed
        self._pass_lengths = [len(self._pass(part, 0)) for part in range(len(self._parts))]
        self.length = max(1, round(sum(self._pass_lengths) * fraction))
        weights = np.cumsum([0, *(part.weight for part in self._parts)])
        self._counts = np.diff(np.round(weights / weights[-1] * self.length)).astype(int)
        for part, count in zip(self._parts, self._counts, strict=True):
            if count == 0:
                raise InputError(f"{part.key} would never be drawn. Raise its weight.", part.key)

    def indices(self, epoch: int) -> Indices:
        offsets = np.cumsum([0, *map(len, self._parts)])
        stretches = [self._stretch(part, epoch) + offsets[part] for part in range(len(self._parts))]
        if len(stretches) == 1:
            return np.asarray(stretches[0])
        # The parts are interleaved at random, and each keeps its sampler's order.
        owners = np.repeat(np.arange(len(stretches)), self._counts)
        generator(self._seed, "mix", epoch).shuffle(owners)
        mixed = np.empty(self.length, np.int64)
        mixed[np.argsort(owners, kind="stable")] = np.concatenate(stretches)
        return mixed

    def draws(self, epoch: int, indices: Indices, positions: range) -> list[Draw]:
        seeds = derive_seeds((self._seed, "sample", epoch), positions)
        return list(
            map(Draw, indices[positions.start : positions.stop : positions.step].tolist(), seeds)
        )

    def _pass(self, part: int, number: int) -> Indices:
        rng = generator(self._seed, "order", part, number)
        return np.asarray(self._sampler.order(self._parts[part], rng), np.int64)

    def _stretch(self, part: int, epoch: int) -> Indices:
        count, length = self._counts[part], self._pass_lengths[part]
        first, start = divmod(epoch * count, length)
        passes = [self._pass(part, first + n) for n in range(math.ceil((start + count) / length))]
        if any(len(indices) != length for indices in passes):
            raise InputError("The sampler's passes differ in length. Make them equal.", "sampler")
        return np.concatenate(passes)[start : start + count]


class StepPlan:
    """Cuts epochs into global batches, and those into shards."""

    def __init__(self, order: EpochOrder, batch_size: int, shards: int) -> None:
        if order.length < shards:
            raise InputError(
                f"An epoch of {order.length} samples cannot fill train.shards={shards}. Lower it."
            )
        self._order, self._batch_size, self.shards = order, batch_size, shards
        whole, rest = divmod(order.length, batch_size)
        # BatchNorm cannot train on one sample, so a smaller rest joins the batch before it.
        self.steps_per_epoch = max(1, whole + (rest >= 2 * shards))

    def positions(self, step: int) -> range:
        """The step's stretch of its epoch's order."""
        batch = step % self.steps_per_epoch
        begin, is_last = batch * self._batch_size, batch == self.steps_per_epoch - 1
        return range(begin, self._order.length if is_last else begin + self._batch_size)

    def steps(self, start: int, stop: int, shards: range) -> Iterator[list[list[Draw]]]:
        """For each step, the draws of each of the given shards."""
        for step in range(start, stop):
            epoch, batch = divmod(step, self.steps_per_epoch)
            if step == start or batch == 0:
                indices = self._order.indices(epoch)
            positions = self.positions(step)
            yield [self._order.draws(epoch, indices, positions[s :: self.shards]) for s in shards]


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
        return iter(self._order.draws(self._epoch, indices, self._positions))
