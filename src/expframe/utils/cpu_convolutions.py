"""Keeping strided and dilated convolutions out of bfloat16 on the CPU.

There oneDNN, as torch 2.11 to 2.14 have it, gives wrong gradients for many shapes of them, or reads
memory that nothing wrote. This replaces autocast's rule for convolutions, so it also reaches
functional calls and the second pass of activation checkpointing.
"""

import warnings
from functools import cache, partial
from operator import attrgetter
from typing import Any

import torch

_OPERATORS = [f"conv{n}d{overload}" for n in "123" for overload in (".default", ".padding")]
_OPERATORS += ["conv_transpose1d.default", "conv_transpose2d.input", "conv_transpose3d.input"]


@cache  # which also keeps the library, and so its rules, alive
def limit_bf16_to_plain_convolutions() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # that a rule is replaced
        for operator in attrgetter(*_OPERATORS)(torch.ops.aten):
            library.impl(operator, partial(_convolve, operator), "AutocastCPU")
    return library


def _convolve(operator: Any, *arguments: Any) -> Any:
    names = (argument.name for argument in operator._schema.arguments)
    given = dict(zip(names, arguments, strict=False))  # torch leaves out trailing defaults
    is_plain = all(step == 1 for name in ("stride", "dilation") for step in given.get(name, ()))
    dtype = torch.get_autocast_dtype("cpu")
    dtype = torch.float32 if dtype == torch.bfloat16 and not is_plain else dtype
    with torch.autocast("cpu", enabled=False):
        return operator(*(value.to(dtype) if _is_cast(value) else value for value in arguments))


def _is_cast(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_floating_point() and value.dtype != torch.float64
