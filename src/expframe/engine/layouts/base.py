"""What the loop asks of a layout. The answers here are those for a model that is whole."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from expframe.config.schema import Config, settled
from expframe.data.loader import Shard
from expframe.distributed.group import Ranks
from expframe.engine.layouts.blocks import recompute_blocks, require_plan
from expframe.engine.layouts.summation import shards_of
from expframe.engine.no_compiler import without_compiler
from expframe.engine.objective import Objective
from expframe.engine.weights import Weights
from expframe.errors import InputError
from expframe.utils.seeding import seed_all

T = TypeVar("T")
Terms = dict[str, Tensor]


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
    norm: float
    """Of the gradient."""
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
        # The ranks of one replica lie side by side, and read the same samples.
        self.replica, self.replicas = (
            n // config.parallel.model_ranks for n in (ranks.rank, ranks.size)
        )
        self.own_shards = shards_of(self.replica, self.replicas, self._shards)
        self._reports_terms = True
        self._buffers_at_start: list[Tensor] = []
        self._buffers_after_first: list[Tensor] = []
        self._terms: list[Terms] = []
        require_plan(objective.model, config.parallel)
        if config.train.compile:
            objective.compile_model()
        recompute_blocks(objective.model, config.parallel.activation_checkpointing)
        ranks.copy_from_main([*objective.parameters(), *objective.buffers()])

    @property
    def is_split(self) -> bool:
        """If so, all ranks must evaluate and save together."""
        return self._config.parallel.splits_model

    @property
    def latest_terms(self) -> list[Terms]:
        """Of each of this rank's shards, by sample."""
        return self._terms if self._reports_terms else []

    def backward(self, step: Step, loss_scale: float) -> None:
        """Leaves the global batch's gradient in every rank's parameters."""
        self._buffers_at_start, self._terms = self._copy_buffers(), []
        self.objective.zero_grad()
        self._sum_gradients(step, loss_scale / step.samples)
        if self._buffers_after_first:
            self._set_buffers(self._buffers_after_first)
        self.ranks.copy_from_main(list(self.objective.buffers()))

    def conclude(self, step: Step, norm: Tensor) -> Outcome:
        """The step's one wait for the GPU. The exchange also carries the request to stop."""
        totals = [values.sum() for shard in self.latest_terms for values in shard.values()]
        with self.ranks.pulse.waiting_for_others() if self.ranks.size > 1 else nullcontext():
            numbers = iter(torch.stack([*totals, norm.to(self.ranks.device)]).tolist())
        own = [{name: next(numbers) for name in shard} for shard in self.latest_terms]
        reports = self.ranks.gather((own, self.ranks.pulse.stop_signal))
        shard_sums = [sums for report, _ in reports for sums in report]
        terms = {
            name: sum(sums.get(name, 0.0) for sums in shard_sums) / step.samples
            for name in dict.fromkeys(name for sums in shard_sums for name in sums)
        }
        return Outcome(terms, next(numbers), max(signal for _, signal in reports))

    def undo_buffers(self) -> None:
        self._set_buffers(self._buffers_at_start)

    def forward(self, module: Callable[..., Terms], step: Step, position: int) -> dict[str, Tensor]:
        """The terms of this rank's shard at `position`, with the random numbers of that shard."""
        shard = step.shards[position]
        seed_all(self._seed, "shard", step.number, self.own_shards[position])
        return module(shard.batch, step.number, len(shard.indices))

    def gradient_norm(self, parameters: Sequence[Tensor]) -> Tensor:
        return nn.utils.get_total_norm(
            [p.grad.to_dense() for p in parameters if p.grad is not None]
        )

    def clip(self, parameters: Sequence[Tensor], limit: float, norm: Tensor) -> None:
        nn.utils.clip_grads_with_norm_(parameters, limit, norm)

    def local(self, tensor: Tensor) -> Tensor:
        """This rank's piece."""
        return tensor

    def copy_of_model(self) -> nn.Module:
        return copy.deepcopy(self.objective.model)

    def evaluating(self, model: nn.Module, evaluate: Callable[[], T]) -> T:
        return evaluate()

    def whole_state(self, module: nn.Module) -> Weights:
        """A split layout gives it to the first rank alone. It may be the module's own tensors."""
        return module.state_dict()

    def load_state(self, module: nn.Module, state: Weights) -> None:
        module.load_state_dict(state)

    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        with without_compiler(optimizer):
            return optimizer.state_dict()

    def load_optimizer_state(self, optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
        with without_compiler(optimizer):
            optimizer.load_state_dict(state)
        for parameter, own in optimizer.state.items():
            # Fused kernels read memory in order, and another layout's state has another order.
            for name, value in own.items():
                if isinstance(value, Tensor) and value.shape == parameter.shape and value.ndim > 1:
                    own[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)

    def finish(self, weights: Weights) -> None:
        """Leaves the model that the layout was given whole, with these weights."""
        self.objective.model.load_state_dict(weights)

    @abstractmethod
    def _sum_gradients(self, step: Step, factor: float) -> None: ...

    def _backward_shard(
        self, module: Callable[..., Terms], step: Step, position: int, factor: float
    ) -> None:
        if position == 1:  # every shard reads the step's first buffers; shard 0's updates are kept
            self._buffers_after_first = self._copy_buffers()
        if position > 0:
            self.undo_buffers()
        terms = self.forward(module, step, position)
        self._terms.append({name: values.detach() for name, values in terms.items()})
        sums = {name: values.sum() for name, values in terms.items()}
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
