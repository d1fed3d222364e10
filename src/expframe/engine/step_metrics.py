"""A step's losses and gradient norm, made the same on every rank so that all decide alike."""

import math
import operator
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from expframe.distributed.group import Group


@dataclass(frozen=True)
class StepMetrics:
    term_means: dict[str, float]  # each loss term's mean over the global batch
    gradient_norm: float
    stop_signal: int  # 0 unless a rank was asked to stop

    def __add__(self, other: "StepMetrics") -> "StepMetrics":
        """Of two turns of one step."""
        norm = math.hypot(self.gradient_norm, other.gradient_norm)
        stop_signal = max(self.stop_signal, other.stop_signal)
        return StepMetrics(self.term_means | other.term_means, norm, stop_signal)

    @property
    def loss(self) -> float:
        return sum(self.term_means.values())

    @property
    def logged_losses(self) -> dict[str, float]:
        return {"loss": self.loss, **{f"loss/{name}": x for name, x in self.term_means.items()}}


def reduce_metrics(
    sample_losses: Sequence[Mapping[str, Tensor]],
    gradient_norm: Tensor,
    batch_size: int,
    group: Group,
) -> StepMetrics:
    """`sample_losses` has each sample's values, for each of this rank's micro-batches."""
    totals = [values.sum() for terms in sample_losses for values in terms.values()]
    with group.heartbeat.waiting_for_others() if group.size > 1 else nullcontext():
        numbers = iter(torch.stack([*totals, gradient_norm.to(group.device)]).tolist())
    local_sums = [{name: next(numbers) for name in terms} for terms in sample_losses]
    own = [(local_sums, group.heartbeat.stop_signal)]
    means, stop_signal = group.reduce(own, operator.add, partial(_means_and_signal, batch_size))
    return StepMetrics(means, next(numbers), stop_signal)


def _means_and_signal(
    batch_size: int, by_rank: list[tuple[list[dict[str, float]], int]]
) -> tuple[dict[str, float], int]:
    """Added in the order of the shards, however the ranks share them."""
    all_sums = [sums for rank_sums, _ in by_rank for sums in rank_sums]
    means = {
        name: sum(sums.get(name, 0.0) for sums in all_sums) / batch_size
        for name in dict.fromkeys(name for sums in all_sums for name in sums)
    }
    return means, max(signal for _, signal in by_rank)
