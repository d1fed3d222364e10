"""Samplers: the order of one pass over a data set. None of them knows about ranks."""

from abc import ABC, abstractmethod

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from expframe.data.dataset import DataSource, Indices
from expframe.data.shards.window import require_classes_mixed, windowed_order
from expframe.errors import InputError
from expframe.interfaces.dataset import HasAspectRatios, HasHoldoutGroups, HasLabels
from expframe.interfaces.protocols import describe_misspelling, offers


class Sampler(ABC):
    """Decides the order in which training sees a data set."""

    @abstractmethod
    def order(self, dataset: DataSource, rng: np.random.Generator) -> Indices:
        """Indices for one pass, equally many each time. `dataset` has a length and `labels`."""


class DataParallel(Sampler):
    """Every sample once, shuffled."""

    def order(self, dataset: DataSource, rng: np.random.Generator) -> Indices:
        return rng.permutation(len(dataset))


class Sequential(Sampler):
    """Every sample once, in the data set's order."""

    def order(self, dataset: DataSource, rng: np.random.Generator) -> Indices:
        return np.arange(len(dataset))


class Balanced(Sampler):
    """Every class equally often. No sample repeats before the rest of its class has been drawn."""

    def order(self, dataset: DataSource, rng: np.random.Generator) -> Indices:
        labels = dataset.labels
        if labels is None:
            raise InputError(
                f"sampler=balanced needs each sample's class, and {dataset.key} has no 'labels' "
                f"attribute. {_remedy(dataset, HasLabels)}"
            )
        classes = rng.permutation(np.unique(labels))
        per_class, extra = divmod(len(labels), len(classes))
        drawn = [
            np.resize(rng.permutation(np.flatnonzero(labels == label)), per_class + (n < extra))
            for n, label in enumerate(classes)
        ]
        return rng.permutation(np.concatenate(drawn))


class PerGroup(Sampler):
    """So many samples of each group, such as a scene. None repeats before the rest of its group."""

    def __init__(self, samples: PositiveInt = 300) -> None:
        self.samples = samples

    def order(self, dataset: DataSource, rng: np.random.Generator) -> Indices:
        if not offers(own := dataset.dataset, HasHoldoutGroups):
            raise InputError(
                f"sampler=per_group needs each sample's group, and {dataset.key} has no "
                f"'holdout_groups' attribute. {_remedy(dataset, HasHoldoutGroups)}"
            )
        groups = np.unique(np.asarray(own.holdout_groups)[dataset.indices], return_inverse=True)[1]
        members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
        drawn = [np.resize(rng.permutation(group), self.samples) for group in members]
        return rng.permutation(np.concatenate(drawn))


class Repeat(Sampler):
    """Every sample several times, shuffled: longer epochs for small sets."""

    def __init__(self, times: PositiveInt = 2) -> None:
        self.times = times

    def order(self, dataset: DataSource, rng: np.random.Generator) -> Indices:
        return rng.permutation(np.tile(np.arange(len(dataset)), self.times))


class AspectRatio(Sampler):
    """Every sample once, in batches of similar aspect ratio, which need little padding."""

    def __init__(
        self, train_batch_size: PositiveInt, bounds: tuple[PositiveFloat, ...] = (1,)
    ) -> None:
        self.batch_size, self.bounds = train_batch_size, sorted(bounds)

    def order(self, dataset: DataSource, rng: np.random.Generator) -> Indices:
        if (ratios := dataset.aspect_ratios) is None:
            raise InputError(
                f"sampler=aspect_ratio needs each image's width over its height, and {dataset.key} "
                f"has no 'aspect_ratios' attribute. {_remedy(dataset, HasAspectRatios)}"
            )
        shuffled = rng.permutation(len(dataset))
        groups = np.digitize(ratios[shuffled], self.bounds)
        batches, remainders = [], []
        for group in np.unique(groups):
            members = shuffled[groups == group]
            in_full_batches = len(members) - len(members) % self.batch_size
            batches.append(members[:in_full_batches].reshape(-1, self.batch_size))
            remainders.append(members[in_full_batches:])
        return np.concatenate([rng.permutation(np.concatenate(batches)).ravel(), *remainders])


class ShardWindow(Sampler):
    """Every sample once. The shards are read in a random order, `window` of them at a time."""

    def __init__(self, window: PositiveInt = 16) -> None:
        self.window = window
        self._checked: set[str] = set()

    def order(self, dataset: DataSource, rng: np.random.Generator) -> Indices:
        if (numbers := dataset.shard_numbers) is None:  # as another set in a mixture may be
            return rng.permutation(len(dataset))
        if dataset.key not in self._checked:
            require_classes_mixed(dataset.key, numbers, dataset.labels, self.window)
            self._checked.add(dataset.key)
        return windowed_order(numbers, self.window, rng)


def _remedy(source: DataSource, protocol: type) -> str:
    return describe_misspelling(source.dataset, protocol) or "Add one, or choose another sampler."
