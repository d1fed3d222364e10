"""Between whole tensors, as files hold them, and the pieces that ranks hold."""

import math
from collections.abc import Mapping
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

from expframe.distributed.group import Ranks
from expframe.utils.tensors import map_tensors


def local(tensor: Tensor) -> Tensor:
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def count_pieces(tensor: Tensor) -> int:
    if not isinstance(tensor, DTensor):
        return 1
    axes = zip(tensor.device_mesh.shape, tensor.placements, strict=True)
    return math.prod(size for size, placement in axes if not placement.is_replicate())


def is_cut(tensor: Tensor, axis: str) -> bool:
    return isinstance(tensor, DTensor) and axis in (tensor.device_mesh.mesh_dim_names or ())


def is_elsewhere(tensor: Tensor) -> bool:
    """Another pipeline stage's tensor is empty here."""
    return tensor.numel() == 0


def piece_of(whole: Tensor, like: Tensor) -> Tensor:
    if is_elsewhere(like):
        return like
    if not isinstance(like, DTensor) or whole.shape != like.shape:
        return whole
    own = distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)
    return own.clone()  # a view would keep the whole alive


def gather_whole(state: Mapping[Any, Any], ranks: Ranks, sends: bool) -> dict[Any, Any]:
    """On the first rank's CPU; empty on the others. All call it, and one rank a stage `sends`."""

    def whole(tensor: Tensor) -> Tensor | None:
        full = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
        return full.to("cpu", copy=True) if sends else None

    with ranks.pulse.waiting_for_others():
        own = {key: map_tensors(value, whole) for key, value in state.items()}
        others: list[Any] = [None] * ranks.size
        if ranks.size > 1:
            sent = own if sends and not ranks.is_main else {}
            dist.gather_object(sent, others if ranks.is_main else None, group=ranks.control)
    if not ranks.is_main:
        return {}
    for other in filter(None, others):
        own |= {k: v for k, v in other.items() if not (isinstance(v, Tensor) and is_elsewhere(v))}
    return own
