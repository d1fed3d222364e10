"""This process among the ranks of a run. With one rank, no collective does anything."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from expframe.distributed.heartbeat import Pulse

T = TypeVar("T")

# The supervisor ends a stalled run and can say who is to blame; the backends' timeouts cannot.
NEVER = timedelta(days=7)
_BUCKET_ELEMENTS = 2**23


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    pulse: Pulse = field(default_factory=Pulse)
    control: dist.ProcessGroup | None = None
    """A gloo group for Python objects, which then need not pass through the GPU."""

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with self.pulse.waiting_for_others():
                dist.all_gather_object(values, value, group=self.control)
        return values

    def from_main(self, compute: Callable[[], T]) -> T:
        """Computed by the first rank while the others wait, and returned on all."""
        box: list[Any] = [compute() if self.is_main else None]
        if self.size > 1:
            with self.pulse.waiting_for_others():
                dist.broadcast_object_list(box, src=0, group=self.control)
        value: T = box[0]
        return value

    def main_first(self, compute: Callable[[], T]) -> T:
        """Computed by every rank, the first before the others, so that it downloads alone."""
        if not self.is_main:
            self.gather(None)
        value = compute()
        if self.is_main:
            self.gather(None)
        self.pulse.beat()
        return value

    @torch.no_grad()
    def copy_from_main(self, tensors: Sequence[torch.Tensor]) -> None:
        if self.size == 1:
            return
        buckets, elements = defaultdict(list), 0
        for tensor in tensors:
            elements += tensor.numel()
            buckets[tensor.dtype, elements // _BUCKET_ELEMENTS].append(tensor)
        for alike in buckets.values():
            flat = torch.cat([tensor.reshape(-1) for tensor in alike])
            with self.pulse.waiting_for_others():
                dist.broadcast(flat.view(torch.uint8), src=0)
            for tensor, piece in zip(alike, flat.split([t.numel() for t in alike]), strict=True):
                tensor.copy_(piece.view(tensor.shape))
