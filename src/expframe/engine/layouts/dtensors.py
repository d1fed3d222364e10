"""Between whole tensors, as files hold them, and the shards that ranks hold."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

from expframe.distributed.group import Group
from expframe.engine.layouts.state_dicts import StateDicts
from expframe.engine.weights import Weights
from expframe.utils.tensors import map_tensors


def count_shards(tensor: Tensor) -> int:
    if not isinstance(tensor, DTensor):
        return 1
    axes = zip(tensor.device_mesh.shape, tensor.placements, strict=True)
    return math.prod(size for size, placement in axes if not placement.is_replicate())


def is_on_mesh_axis(tensor: Tensor, axis: str) -> bool:
    return isinstance(tensor, DTensor) and axis in (tensor.device_mesh.mesh_dim_names or ())


class ShardedStateDicts(StateDicts):
    """All ranks call `gather`, and only the first gets the tensors, on its CPU."""

    def __init__(self, group: Group, is_sender: bool) -> None:
        """One rank of each pipeline stage is a sender."""
        self._group, self._is_sender = group, is_sender

    def gather(self, module: nn.Module) -> Weights:
        return self._gather(module.state_dict())

    def placed_like(self, whole: Tensor, like: Tensor) -> Any:
        return _shard_like(whole, like)

    def gather_optimizer(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        state = optimizer.state_dict()
        return state | {"state": self._gather(state["state"])}

    def load_optimizer(self, optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        shards = {
            index: {name: _shard_like(value, parameters[index]) for name, value in buffers.items()}
            for index, buffers in state["state"].items()
            if not _is_on_other_stage(parameters[index])
        }
        optimizer.load_state_dict(state | {"state": shards})
        # A GPU's foreach kernels take DTensors or plain tensors, and no mixture.
        is_mixed = len({isinstance(parameter, DTensor) for parameter in parameters}) > 1
        unusable = ["fused", "foreach"] if is_mixed else ["fused"]
        for group in optimizer.param_groups:
            group |= {key: False for key in unusable if key in group}

    def local_tensor(self, tensor: Tensor) -> Tensor:
        return tensor._local_tensor if isinstance(tensor, DTensor) else tensor

    def _gather(self, state: Mapping[Any, Any]) -> dict[Any, Any]:
        def unshard(tensor: Tensor) -> Tensor | None:
            full = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
            return full.to("cpu", copy=True) if self._is_sender else None

        group = self._group
        with group.heartbeat.waiting_for_others():
            gathered = {key: map_tensors(value, unshard) for key, value in state.items()}
            received: list[Any] = [None] * group.size
            if group.size > 1:
                sent = gathered if self._is_sender and not group.is_main else {}
                dist.gather_object(sent, received if group.is_main else None, group=group.cpu_group)
        if not group.is_main:
            return {}
        for stage_state in filter(None, received):
            gathered |= {k: v for k, v in stage_state.items() if not _is_on_other_stage(v)}
        return gathered


def _is_on_other_stage(value: Any) -> bool:
    """Another pipeline stage's tensors are empty on this rank."""
    return isinstance(value, Tensor) and value.numel() == 0


def _shard_like(whole: Any, like: Tensor) -> Any:
    if _is_on_other_stage(like):
        return like
    if not (isinstance(whole, Tensor) and isinstance(like, DTensor) and whole.shape == like.shape):
        return whole
    shard = distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)
    return shard.clone()  # a view would keep the whole tensor alive
