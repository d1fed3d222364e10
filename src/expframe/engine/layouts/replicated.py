"""Layouts in which every rank holds the whole model."""

import math
import os
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from expframe.data.batches import GlobalBatch
from expframe.engine.layouts.base import Layout
from expframe.engine.layouts.summation import ordered_sum
from expframe.errors import InputError
from expframe.utils.tensors import copy_all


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
        length = math.ceil(sum(sizes) / self.group.size) * self.group.size
        wide = any(parameter.dtype == torch.float64 for parameter in parameters)
        dtype = torch.float64 if wide else torch.float32
        used: set[int] = set()  # the positions of the parameters that any shard has a gradient for

        def split(flat: Tensor) -> list[Tensor]:
            return list(map(_shaped_like, parameters, flat[: sum(sizes)].split(sizes)))

        def gradient(shard: int) -> Tensor:
            index = self.local_shards.index(shard)
            self._run_micro_batch(self.objective, batch, index, loss_factor)
            views = split(flat := torch.zeros(length, dtype=dtype, device=self.group.device))
            found = {n: p.grad.to_dense() for n, p in enumerate(parameters) if p.grad is not None}
            copy_all([views[position] for position in found], list(found.values()))
            used.update(found)
            for parameter in parameters:
                parameter.grad = None
            return flat

        views = split(ordered_sum(gradient, self._shard_count, self.group))
        for position in self.group.reduce(used, set.union):
            parameters[position].grad = views[position].to(parameters[position].dtype)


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
            elif self.parallelism.find_unused_parameters:
                _spend_unused_parameters_warning(self.group.device)
            self._wrapped_parameters = trainable
            self._wrapper = DistributedDataParallel(
                self.objective, find_unused_parameters=self.parallelism.find_unused_parameters
            )
            self._wrapper.broadcast_buffers = False  # as an argument, it depends on torch's version
        return self._wrapper


def _spend_unused_parameters_warning(device: torch.device) -> None:
    """DDP warns once, from C++ and on every rank, when its search finds every parameter used."""
    layer = torch.nn.LayerNorm(1, device=device)
    wrapper = DistributedDataParallel(layer, find_unused_parameters=True)
    with tempfile.TemporaryFile() as sink, os.fdopen(os.dup(2), "w") as terminal:
        os.dup2(sink.fileno(), 2)
        try:
            wrapper(torch.ones(1, device=device))
        finally:
            os.dup2(terminal.fileno(), 2)


def _shaped_like(parameter: Tensor, flat: Tensor) -> Tensor:
    """Keeps a channels-last parameter's strides, which the optimiser's fast kernels need."""
    if parameter.is_contiguous(memory_format=torch.channels_last):
        return flat.as_strided(parameter.shape, parameter.stride())
    return flat.view(parameter.shape)
