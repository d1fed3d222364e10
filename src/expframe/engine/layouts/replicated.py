"""Layouts in which every rank holds the whole model."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from expframe.data.batches import GlobalBatch
from expframe.engine.layouts.base import Layout
from expframe.engine.layouts.summation import ordered_sum
from expframe.errors import InputError


class OrderedDataParallel(Layout):
    """Sums in a fixed order. DDP's hook sees a rank's gradients only after autograd has added
    its shards from left to right, which is not that order, so this uses plain collectives."""

    def _sum_gradients(self, batch: GlobalBatch, loss_factor: float) -> None:
        if self._shard_count == 1:
            self._run_micro_batch(self.objective, batch, 0, loss_factor)
            return
        parameters = self._trainable()
        if any(parameter.is_complex() for parameter in parameters):
            raise InputError("The ordered sum is for real parameters. Set train.exact=false.")
        sizes = [parameter.numel() for parameter in parameters]
        # Behind the gradients comes a count for each parameter of the shards that used it.
        length = math.ceil((sum(sizes) + len(sizes)) / self.group.size) * self.group.size
        wide = any(parameter.dtype == torch.float64 for parameter in parameters)
        dtype = torch.float64 if wide else torch.float32

        def split(flat: Tensor) -> tuple[list[Tensor], Tensor]:
            *pieces, uses, _ = flat.split([*sizes, len(sizes), length - sum(sizes) - len(sizes)])
            return list(map(_shaped_like, parameters, pieces)), uses

        def gradient(shard: int) -> Tensor:
            index = self.local_shards.index(shard)
            self._run_micro_batch(self.objective, batch, index, loss_factor)
            flat = torch.zeros(length, dtype=dtype, device=self.group.device)
            views, uses = split(flat)
            uses.copy_(torch.tensor([parameter.grad is not None for parameter in parameters]))
            for parameter, view in zip(parameters, views, strict=True):
                if parameter.grad is not None:
                    view.copy_(parameter.grad.to_dense())
                    parameter.grad = None
            return flat

        views, uses = split(ordered_sum(gradient, self._shard_count, self.group))
        with self.group.heartbeat.waiting_for_others():  # NCCL's calls return before they are done
            use_counts = uses.tolist()
        for parameter, view, used in zip(parameters, views, use_counts, strict=True):
            parameter.grad = view.to(parameter.dtype) if used else None


class StockDataParallel(Layout):
    """`DistributedDataParallel`, which sums in its own order while the backward pass runs."""

    _wrapper: DistributedDataParallel | None = None
    _wrapped_parameters: Sequence[int] = ()

    def _sum_gradients(self, batch: GlobalBatch, loss_factor: float) -> None:
        wrapper = self._current_wrapper() if self.group.size > 1 else None
        for index in range(len(batch.micro_batches)):
            is_last = index == len(batch.micro_batches) - 1
            with nullcontext() if is_last or wrapper is None else wrapper.no_sync():
                # DDP takes the mean over ranks where the sum is wanted.
                module = self.objective if wrapper is None else wrapper
                self._run_micro_batch(module, batch, index, loss_factor * self.group.size)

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
                find_unused_parameters=self.parallelism.find_unused_parameters,
            )
        return self._wrapper


def _shaped_like(parameter: Tensor, flat: Tensor) -> Tensor:
    """Keeps a channels-last parameter's strides, which the optimiser's fast kernels need."""
    if parameter.is_contiguous(memory_format=torch.channels_last):
        return flat.as_strided(parameter.shape, parameter.stride())
    return flat.view(parameter.shape)
