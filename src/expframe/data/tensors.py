"""The tensors in nested dicts, lists and tuples."""

from collections.abc import Callable, Mapping
from typing import Any

import torch


def to_device(value: Any, device: torch.device | str) -> Any:
    # Only a copy to the GPU may return early: the host would read an unfinished one.
    non_blocking = torch.device(device).type == "cuda"
    return map_tensors(value, lambda tensor: tensor.to(device, non_blocking=non_blocking))


def map_tensors(value: Any, function: Callable[[torch.Tensor], Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(item, function) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_tensors(item, function) for item in value)
    return value


def holds_nan(value: Any) -> bool:
    # A sum is the quickest pass, and is a number unless there is a NaN or an infinity.
    suspects = (t for t in tensors_in(value) if t.is_complex() or t.is_floating_point())
    return any(tensor.sum().isnan() and tensor.isnan().any() for tensor in suspects)


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_tensors(value, found.append)
    return found
