"""Finding and mapping the tensors in nested containers, named tuples and dataclasses."""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from expframe.utils.device import has_own_memory


def to_device(value: Any, device: torch.device | str) -> Any:
    # Only a copy to the GPU may be asynchronous: the host would read an unfinished one.
    non_blocking = has_own_memory(torch.device(device))
    return map_tensors(value, lambda tensor: tensor.to(device, non_blocking=non_blocking))


def constant(values: Any, device: torch.device, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """`torch.tensor(values, device=device)` would make the host wait for the device."""
    if torch.compiler.is_compiling():  # it becomes a constant of the graph
        return torch.tensor(values, dtype=dtype, device=device)
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=has_own_memory(device))


def copy_all(targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
    """In place, with one kernel for each kind of tensor, and not one for each tensor."""
    for pair in grouped_by_kind(targets, sources):
        torch._foreach_copy_(*pair)


def grouped_by_kind(
    first: Sequence[torch.Tensor], second: Sequence[torch.Tensor]
) -> list[tuple[list[torch.Tensor], list[torch.Tensor]]]:
    """For torch's `_foreach` operations, which take one data type and one way of sharding."""
    groups: dict[object, tuple[list[torch.Tensor], list[torch.Tensor]]] = {}
    for one, other in zip(first, second, strict=True):
        kind = one.dtype, getattr(one, "device_mesh", None), getattr(one, "placements", None)
        ones, others = groups.setdefault(kind, ([], []))
        ones.append(one)
        others.append(other)
    return list(groups.values())


def map_tensors(value: Any, function: Callable[[torch.Tensor], Any]) -> Any:
    """A copy of `value` with `function` applied to each tensor."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if not pytree.tree_is_leaf(value, _is_size):
        return pytree.tree_map(lambda leaf: map_tensors(leaf, function), value, is_leaf=_is_size)
    # To pytree, a user's mapping or dataclass is a leaf unless its class was registered.
    if isinstance(value, Mapping):
        return map_tensors(dict(value), function)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            mapped = map_tensors(getattr(value, field.name, None), function)
            object.__setattr__(value, field.name, mapped)  # works on a frozen one too
    return value


def holds_nan(value: Any) -> bool:
    # The sum is the fastest test, but infinities of both signs also make it NaN.
    floats = (t for t in tensors_in(value) if t.is_complex() or t.is_floating_point())
    return any(tensor.sum().isnan() and tensor.isnan().any() for tensor in floats)


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_tensors(value, found.append)
    return found


def bytes_in(value: Any, depth: int = 6) -> int:
    """Roughly, for nested containers and plain objects."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return math.prod(value.shape) * value.itemsize
    if isinstance(value, str | bytes):
        return len(value)
    parts = getattr(value, "__dict__", None) or value
    parts = list(parts.values()) if isinstance(parts, Mapping) else parts
    is_nested = depth and isinstance(parts, list | tuple)
    return sum(bytes_in(part, depth - 1) for part in parts) if is_nested else 8


def named_hookable_modules(model: torch.nn.Module) -> list[tuple[str, torch.nn.Module]]:
    """Each as messages name it, such as `head.0 (Linear)`. TorchScript takes no hooks."""
    return [
        (f"{name or 'the model'} ({type(module).__name__})", module)
        for name, module in model.named_modules()
        if not isinstance(module, torch.jit.ScriptModule)
    ]


def _is_size(value: Any) -> bool:
    return isinstance(value, torch.Size)  # pytree would turn it into a plain tuple
