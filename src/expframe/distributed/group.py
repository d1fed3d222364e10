"""The ranks of a run, and how they share the model. With one rank, no collective does anything."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from expframe.distributed.heartbeat import Heartbeat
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
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with self.heartbeat.waiting_for_others():
                dist.all_gather_object(values, value, group=self.cpu_group)
        return values

    def barrier(self) -> None:
        self.all_gather(None)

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
