"""Layouts: who runs the forward and backward passes of a step's shards, and how they are summed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from expframe.config.schema import Config, settled
from expframe.data.loading import Shard
from expframe.engine.devices import is_exact
from expframe.engine.objective import Objective
from expframe.engine.ranks import Ranks
from expframe.engine.summation import ordered_sum, shards_of
from expframe.errors import InputError
from expframe.seeding import seed_all


@dataclass(frozen=True)
class Step:
    number: int
    """Counted from 0."""
    samples: int
    """In the global batch."""
    shards: Sequence[Shard]
    """This rank's."""


@dataclass(frozen=True)
class Outcome:
    """The same on every rank, so that all decide alike."""

    terms: dict[str, float]
    """Means over the global batch."""
    stop_signal: int

    @property
    def loss(self) -> float:
        return sum(self.terms.values())

    @property
    def losses(self) -> dict[str, float]:
        """By the names under which they are logged."""
        return {"loss": self.loss, **{f"loss/{name}": value for name, value in self.terms.items()}}


class Layout(ABC):
    def __init__(self, config: Config, objective: Objective, ranks: Ranks) -> None:
        self._config, self.objective, self.ranks = config, objective, ranks
        self._seed, self._shards = settled(config.seed), settled(config.train.shards)
        self.own_shards = shards_of(ranks.rank, ranks.size, self._shards)
        self._buffers_at_start: list[Tensor] = []
        self._buffers_after_first: list[Tensor] = []
        self._term_sums: list[dict[str, Tensor]] = []
        ranks.copy_from_main([*objective.parameters(), *objective.buffers()])

    def backward(self, step: Step, loss_scale: float) -> Outcome:
        """Leaves the global batch's gradient in every rank's parameters."""
        self._buffers_at_start, self._term_sums = self._copy_buffers(), []
        self.objective.zero_grad()
        self._sum_gradients(step, loss_scale / step.samples)
        if len(self.own_shards) > 1:
            self._set_buffers(self._buffers_after_first)
        self.ranks.copy_from_main(list(self.objective.buffers()))

        # Reading the sums waits for the GPU. The same exchange carries the request to stop.
        with self.ranks.pulse.waiting_for_others():
            own = [{name: float(t) for name, t in sums.items()} for sums in self._term_sums]
        reports = self.ranks.gather((own, self.ranks.pulse.stop_signal))
        shard_sums = [sums for report, _ in reports for sums in report]
        terms = {
            name: sum(sums.get(name, 0.0) for sums in shard_sums) / step.samples
            for name in dict.fromkeys(name for sums in shard_sums for name in sums)
        }
        return Outcome(terms, max(signal for _, signal in reports))

    def undo_buffers(self) -> None:
        self._set_buffers(self._buffers_at_start)

    def forward(self, module: nn.Module, step: Step, position: int) -> dict[str, Tensor]:
        """The terms of this rank's shard at `position`, with the random numbers of that shard."""
        shard = step.shards[position]
        seed_all(self._seed, "shard", step.number, self.own_shards[position])
        terms: dict[str, Tensor] = module(shard.batch, step.number, len(shard.indices))
        return terms

    @abstractmethod
    def _sum_gradients(self, step: Step, factor: float) -> None: ...

    def _backward_shard(self, module: nn.Module, step: Step, position: int, factor: float) -> None:
        if position == 1:  # every shard reads the step's first buffers; shard 0's updates are kept
            self._buffers_after_first = self._copy_buffers()
        if position > 0:
            self.undo_buffers()
        sums = {name: values.sum() for name, values in self.forward(module, step, position).items()}
        self._term_sums.append({name: total.detach() for name, total in sums.items()})
        loss = torch.stack(list(sums.values())).sum() * factor
        if not loss.requires_grad:
            raise InputError(
                f"At step {step.number + 1} the loss ({', '.join(sums)}) has no gradient, so "
                "nothing would train. Compute it from the model's output without detaching."
            )
        is_summing = (
            isinstance(module, DistributedDataParallel) and module.require_backward_grad_sync
        )
        with self.ranks.pulse.waiting_for_others() if is_summing else nullcontext():
            loss.backward()
        self.ranks.pulse.beat()

    def _trainable(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.objective.parameters() if parameter.requires_grad]

    def _copy_buffers(self) -> list[Tensor]:
        return [buffer.clone() for buffer in self.objective.buffers()]

    @torch.no_grad()
    def _set_buffers(self, values: Sequence[Tensor]) -> None:
        for buffer, value in zip(self.objective.buffers(), values, strict=True):
            buffer.copy_(value)


class OrderedDataParallel(Layout):
    """Exact. DDP's hook sees a rank's gradients only after autograd has added its shards from
    left to right, which is not the tree's order, so this layout uses plain collectives."""

    def _sum_gradients(self, step: Step, factor: float) -> None:
        if self._shards == 1:
            self._backward_shard(self.objective, step, 0, factor)
            return
        parameters = self._trainable()
        if any(parameter.is_complex() for parameter in parameters):
            raise InputError("The ordered sum is for real parameters. Set train.exact=false.")
        sizes = [parameter.numel() for parameter in parameters]
        # Behind the gradients comes a count for each parameter of the shards that used it.
        length = math.ceil((sum(sizes) + len(sizes)) / self.ranks.size) * self.ranks.size
        wide = any(parameter.dtype == torch.float64 for parameter in parameters)
        dtype = torch.float64 if wide else torch.float32

        def split(flat: Tensor) -> tuple[list[Tensor], Tensor]:
            *pieces, uses, _ = flat.split([*sizes, len(sizes), length - sum(sizes) - len(sizes)])
            return [
                _shaped_like(p, piece) for p, piece in zip(parameters, pieces, strict=True)
            ], uses

        def gradient(shard: int) -> Tensor:
            self._backward_shard(self.objective, step, self.own_shards.index(shard), factor)
            flat = torch.zeros(length, dtype=dtype, device=self.ranks.device)
            views, uses = split(flat)
            uses.copy_(torch.tensor([parameter.grad is not None for parameter in parameters]))
            for parameter, view in zip(parameters, views, strict=True):
                if parameter.grad is not None:
                    view.copy_(parameter.grad.to_dense())
                    parameter.grad = None
            return flat

        views, uses = split(ordered_sum(gradient, self._shards, self.ranks))
        with self.ranks.pulse.waiting_for_others():  # NCCL's calls return before they are done
            use_counts = uses.tolist()
        for parameter, view, used in zip(parameters, views, use_counts, strict=True):
            parameter.grad = view.to(parameter.dtype) if used else None


class StockDataParallel(Layout):
    """`DistributedDataParallel`, which sums in its own order while the backward pass runs."""

    _wrapper: DistributedDataParallel | None = None
    _wrapped_parameters: Sequence[int] = ()

    def _sum_gradients(self, step: Step, factor: float) -> None:
        wrapper = self._current_wrapper() if self.ranks.size > 1 else None
        for position in range(len(step.shards)):
            is_last = position == len(step.shards) - 1
            with nullcontext() if is_last or wrapper is None else wrapper.no_sync():
                # DDP takes the mean over ranks where the sum is wanted.
                module = self.objective if wrapper is None else wrapper
                self._backward_shard(module, step, position, factor * self.ranks.size)

    def _current_wrapper(self) -> DistributedDataParallel:
        """DDP sums only what was trainable when it was built, so unfreezing needs a new one."""
        trainable = [id(parameter) for parameter in self._trainable()]
        if self._wrapper is None or trainable != self._wrapped_parameters:
            if self._wrapper is not None:
                self._wrapper._remove_autograd_hooks()
            self._wrapped_parameters = trainable
            self._wrapper = DistributedDataParallel(
                self.objective,
                forward_sync_buffers=False,
                find_unused_parameters=self._config.parallel.find_unused_parameters,
            )
        return self._wrapper


def build_layout(config: Config, objective: Objective, ranks: Ranks) -> Layout:
    layout = OrderedDataParallel if is_exact(config, ranks.device) else StockDataParallel
    return layout(config, objective, ranks)


def _shaped_like(parameter: Tensor, flat: Tensor) -> Tensor:
    """Keeps a channels-last parameter's strides, which the optimiser's fast kernels need."""
    if parameter.is_contiguous(memory_format=torch.channels_last):
        return flat.as_strided(parameter.shape, parameter.stride())
    return flat.view(parameter.shape)
