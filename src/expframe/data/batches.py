"""Where a stage's batches come from."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Protocol

from expframe.data.dataset import SplitDataset
from expframe.data.loader import Collate, Loader, MicroBatch
from expframe.data.order import BatchPlan
from expframe.data.shards.needs import is_fetched


@dataclass(frozen=True)
class GlobalBatch:
    """One step's batch. It is cut into micro-batches, called shards, which the ranks share."""

    step: int  # counted from 0
    size: int  # its samples, over all ranks
    micro_batches: Sequence[MicroBatch]  # this rank's


class BatchSource(Protocol):
    """A step's batch must be a function of the step, so that a resume needs no state."""

    @property
    def steps_per_epoch(self) -> int: ...

    @property
    def shards(self) -> int:
        """How many micro-batches make a step."""

    @property
    def is_fetched(self) -> bool:
        """Whether it comes from a store, which one rank may lose while the others go on."""

    def load(self, start: int, stop: int, shards: range) -> Generator[GlobalBatch, None, None]:
        """The batch of each step from `start` to before `stop`, with the given shards loaded."""

    def describe_sample(self, index: int) -> str: ...


class IndexedBatches:
    """The batches of a data set whose samples are read by index."""

    def __init__(
        self,
        dataset: SplitDataset,
        plan: BatchPlan,
        collate: Collate,
        loader: Loader,
        on_wait: Callable[[], None],
    ) -> None:
        self._dataset, self._plan, self._collate, self._loader = dataset, plan, collate, loader
        self.steps_per_epoch, self.shards = plan.steps_per_epoch, plan.shards
        self.is_fetched, self._on_wait = is_fetched(dataset), on_wait

    def load(self, start: int, stop: int, shards: range) -> Generator[GlobalBatch, None, None]:
        requests = self._plan.indices(start, stop, shards)
        loaded = self._loader.load(self._dataset, self._collate, requests, on_wait=self._on_wait)
        for step, micro_batches in enumerate(loaded, start):
            yield GlobalBatch(step, len(self._plan.batch_positions(step)), micro_batches)

    def describe_sample(self, index: int) -> str:
        return self._dataset.describe(index)
