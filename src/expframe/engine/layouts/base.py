"""What the loop asks of a layout. The answers here are those for a model that is not sharded."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from expframe.data.batches import GlobalBatch
from expframe.engine.layouts.blocks import require_parallel_plan, set_activation_checkpointing
from expframe.engine.layouts.state_dicts import StateDicts
from expframe.engine.layouts.summation import shards_of
from expframe.engine.objective import SampleLosses
from expframe.engine.runtime import Runtime
from expframe.engine.stage import Stage
from expframe.engine.weights import Weights
from expframe.errors import InputError
from expframe.utils.seeding import seed_all
from expframe.utils.tensors import copy_all

T = TypeVar("T")


class Layout(ABC):
    state_dicts = StateDicts()

    def __init__(self, stage: Stage, runtime: Runtime) -> None:
        self.objective, self.parallelism = stage.objective, stage.parallelism
        self.group, self._seed = runtime.group, runtime.seed
        self._shard_count, model = stage.batches.shards, self.objective.model
        # The ranks of one replica lie side by side, and read the same samples.
        self._replica = self.group.rank // self.parallelism.ranks_per_replica
        self._replicas = self.group.size // self.parallelism.ranks_per_replica
        self.local_shards = shards_of(self._replica, self._replicas, self._shard_count)
        """Which of each step's micro-batches this rank runs."""
        self.sample_losses: list[SampleLosses] = []  # from each of those, in the latest step
        self._buffers_at_start: list[Tensor] = []
        self._buffers_after_first: list[Tensor] = []
        require_parallel_plan(model, self.parallelism)
        if stage.compile_mode == "reduce-overhead" and len(self.local_shards) > 1:
            raise InputError(
                "A CUDA graph writes each micro-batch's gradients over those of the one before. "
                "Set train.compile=true, or give each rank one of train.shards.",
                "train.compile",
            )
        if stage.compile_mode is not None:
            self.objective.compile_model(stage.compile_mode)
        set_activation_checkpointing(model, self.parallelism.activation_checkpointing)
        self.group.broadcast_tensors([*self.objective.parameters(), *self.objective.buffers()])

    def forward_backward(self, batch: GlobalBatch, loss_scale: float) -> None:
        """Leaves the global batch's gradient in every rank's parameters. Each micro-batch reads
        the buffers as they were at the step's start, and the first one's updates are kept."""
        self._buffers_at_start, self.sample_losses = self._copy_buffers(), []
        self.objective.zero_grad()
        self._sum_gradients(batch, loss_scale / batch.size)
        for parameter in self.objective.turn.idle:  # an optimiser passes over those without one
            parameter.grad = None
        if self._buffers_after_first:
            self._set_buffers(self._buffers_after_first)
        if self.group.size > 1:
            self.group.broadcast_tensors(list(self.objective.buffers()))

    def forward(
        self, module: Callable[..., SampleLosses], batch: GlobalBatch, index: int
    ) -> SampleLosses:
        """Runs this rank's micro-batch at `index`, with its own random numbers."""
        micro_batch = batch.micro_batches[index]
        seed_all(self._seed, "shard", batch.step, self.local_shards[index])
        return module(micro_batch.batch, batch.step, len(micro_batch.indices))

    def restore_buffers(self) -> None:
        """Undoes the latest step's changes to buffers, such as BatchNorm's statistics."""
        self._set_buffers(self._buffers_at_start)

    def gradient_norm(self, parameters: Sequence[Tensor]) -> Tensor:
        gradients = [p.grad.to_dense() for p in parameters if p.grad is not None]
        return nn.utils.get_total_norm(gradients)

    def clip_gradients(self, parameters: Sequence[Tensor], max_norm: float, norm: Tensor) -> None:
        nn.utils.clip_grads_with_norm_(parameters, max_norm, norm)

    def copy_model(self) -> nn.Module:
        return copy.deepcopy(self.objective.model)

    def call_with_full_parameters(self, model: nn.Module, function: Callable[[], T]) -> T:
        """Calls `function` while `model` has its parameters at hand."""
        return function()

    def finish(self, weights: Weights) -> None:
        """Leaves the stage's own model whole, with these weights."""
        self.objective.model.load_state_dict(weights)

    @abstractmethod
    def _sum_gradients(self, batch: GlobalBatch, loss_factor: float) -> None: ...

    def _run_micro_batch(
        self,
        module: Callable[..., SampleLosses],
        batch: GlobalBatch,
        index: int,
        loss_factor: float,
    ) -> None:
        if index == 1:
            self._buffers_after_first = self._copy_buffers()
        if index > 0:
            self.restore_buffers()
        terms = self.forward(module, batch, index)
        self.sample_losses.append({name: values.detach() for name, values in terms.items()})
        loss = torch.stack([values.sum() for values in terms.values()]).sum() * loss_factor
        if not loss.requires_grad:
            raise InputError(
                f"At step {batch.step + 1} the loss ({', '.join(terms)}) has no gradient, so "
                "nothing would train. Compute it from the model's output without detaching."
            )
        syncs = isinstance(module, DistributedDataParallel) and module.require_backward_grad_sync
        with self.group.heartbeat.waiting_for_others() if syncs else nullcontext():
            loss.backward()
        self.group.heartbeat.beat()

    def _trainable(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.objective.parameters() if parameter.requires_grad]

    @torch.no_grad()
    def _copy_buffers(self) -> list[Tensor]:
        buffers = list(self.objective.buffers())
        copy_all(copies := list(map(torch.empty_like, buffers)), buffers)
        return copies

    @torch.no_grad()
    def _set_buffers(self, values: Sequence[Tensor]) -> None:
        copy_all(list(self.objective.buffers()), values)
