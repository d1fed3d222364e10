"""What a model's `parallel_plan()` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from torch import nn


@dataclass(frozen=True)
class ParallelPlan:
    """How a model may be cut up. Each part is optional."""

    blocks: Sequence[nn.Module] = ()
    """FSDP gathers, and activation checkpointing recomputes, one of these at a time. Every forward
    pass must call all of them, in one order."""
    columns: Sequence[str] = ()
    """Linear layers whose outputs the tensor ranks share, by name, with `*` for any one part."""
    rows: Sequence[str] = ()
    """Those that take such outputs in, and whose results are summed."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """What the tensor ranks must divide, such as {"heads": 12}."""
    layers: Sequence[nn.Module] = ()
    """For a pipeline: modules from one tensor to one tensor that, in turn, are the forward pass."""


class HasParallelPlan(Protocol):
    def parallel_plan(self) -> ParallelPlan: ...
