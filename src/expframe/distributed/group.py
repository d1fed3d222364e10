"""The ranks of a run, and how they share the model. With one rank, no collective does anything."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from expframe.distributed.heartbeat import Heartbeat
from expframe.errors import Interrupted, StoppedForStore, StoreUnreachable
from expframe.utils.tensors import copy_all

T = TypeVar("T")

# The supervisor ends a stalled run and can say which rank is to blame. A backend's timeout cannot.
NO_TIMEOUT = timedelta(days=7)
_BUCKET_ELEMENTS = 2**23


@dataclass(frozen=True)
class Parallelism:
    """How the model is spread over the ranks. By default, each holds all of it."""

    deterministic: bool = True  # gradients are summed in one fixed order, and not by stock DDP
    fsdp: bool = False
    tensor_size: int = 1
    pipeline_size: int = 1
    activation_checkpointing: bool = False
    find_unused_parameters: bool = True

    @property
    def ranks_per_replica(self) -> int:
        return self.tensor_size * self.pipeline_size

    @property
    def is_model_sharded(self) -> bool:
        return self.fsdp or self.ranks_per_replica > 1


REPLICATED = Parallelism()


@dataclass(frozen=True)
class Group:
    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    heartbeat: Heartbeat = field(default_factory=Heartbeat)
    cpu_group: dist.ProcessGroup | None = None
    """A gloo group for Python objects, which then need not pass through the GPU."""

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_gather(self, value: T) -> list[T]:
        """Its traffic grows with the square of the ranks, so it is not for every step."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with self.heartbeat.waiting_for_others():
                dist.all_gather_object(values, value, group=self.cpu_group)
        return values

    def reduce(
        self, value: T, combine: Callable[[T, T], T], finish: Callable[[T], Any] = lambda x: x
    ) -> Any:
        """The values are combined in the ranks' order, up a binary tree, and all get what the first
        rank makes of the whole."""
        span = 1
        while span < self.size and not self.rank & span:
            if self.rank + span < self.size:
                value = combine(value, self._receive(self.rank + span))
            span *= 2
        if not self.is_main:
            self._send(value, self.rank - span)
        return self.broadcast_from_main(lambda: finish(value))

    def stream_to_main(self, messages: Iterable[list[T]]) -> Iterator[list[T]]:
        """On the first rank it gives the others' messages, one at a time."""
        if not self.is_main:
            for message in itertools.chain(messages, [None]):
                self._send(message, 0)
            return
        for rank in range(1, self.size):
            yield from iter(partial(self._receive, rank), None)

    def stopping_together(self, function: Callable[[], T]) -> T:
        """If a signal or a lost store stops it on one rank, all ranks raise, and so can save."""
        stop: Interrupted | StoppedForStore | None = None
        try:
            value = function()
        except Interrupted as error:
            stop = error
        except StoreUnreachable as error:
            stop = StoppedForStore(str(error))
        if stop := self.reduce(stop, lambda first, second: first or second):
            raise stop
        return value

    def barrier(self) -> None:
        self.reduce(None, lambda *_: None)

    def _send(self, value: object, rank: int) -> None:
        with self.heartbeat.waiting_for_others():
            dist.send_object_list([value], rank, self.cpu_group)

    def _receive(self, rank: int) -> Any:
        with self.heartbeat.waiting_for_others():
            dist.recv_object_list(values := [None], rank, self.cpu_group)
        return values[0]

    def broadcast_from_main(self, function: Callable[[], T]) -> T:
        """The first rank calls it while the others wait, and all get its value."""
        values: list[Any] = [function() if self.is_main else None]
        if self.size > 1:
            with self.heartbeat.waiting_for_others():
                dist.broadcast_object_list(values, src=0, group=self.cpu_group)
        return cast(T, values[0])

    def run_on_main_first(self, function: Callable[[], T]) -> T:
        """Every rank calls it, the first before the others, so that only one downloads."""
        if not self.is_main:
            self.barrier()
        value = function()
        if self.is_main:
            self.barrier()
        self.heartbeat.beat()
        return value

    @torch.no_grad()
    def broadcast_tensors(self, tensors: Sequence[torch.Tensor]) -> None:
        """In place, from the first rank."""
        if self.size == 1:
            return
        buckets, elements = defaultdict(list), 0
        for tensor in tensors:
            elements += tensor.numel()
            buckets[tensor.dtype, elements // _BUCKET_ELEMENTS].append(tensor)
        for bucket in buckets.values():
            flat = torch.cat([tensor.reshape(-1) for tensor in bucket])
            with self.heartbeat.waiting_for_others():
                dist.broadcast(flat.view(torch.uint8), src=0)
            pieces = flat.split([tensor.numel() for tensor in bucket])
            copy_all(bucket, list(map(torch.Tensor.view_as, pieces, bucket)))
