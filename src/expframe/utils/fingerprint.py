"""A hash of live objects by their content and code, for what a notebook defines in no file."""

import dis
import hashlib
import random
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from expframe.utils.digests import file_digests
from expframe.utils.user_code import is_user_code

_SCALARS = (type(None), bool, int, float, complex, bytes, torch.dtype)
# Their state says where or when a program runs, and not what it computes.
_INCIDENTAL = (
    torch.device,
    torch.Generator,
    random.Random,
    np.random.Generator,
    np.random.RandomState,
)


def fingerprint(value: Any, by_shape: Collection[Tensor] = (), with_files: bool = False) -> str:
    """The values of the tensors `by_shape` do not count. `with_files` adds the bytes of each file
    whose path the value holds."""
    return _digest(value, by_shape, with_files, _in_order)


def _in_order(members: Collection[Any]) -> list[Any]:
    """The order leaves out the objects in inner sets, which may lead back to this one."""
    return sorted(members, key=lambda member: _digest(member, (), False, _scalars_among))


def _scalars_among(members: Collection[Any]) -> list[Any]:
    return sorted(repr(member) for member in members if isinstance(member, (str, *_SCALARS)))


def _digest(
    value: Any,
    by_shape: Collection[Tensor],
    with_files: bool,
    parts_of_set: Callable[[Collection[Any]], list[Any]],
) -> str:
    digest, shaped = hashlib.sha256(), set(map(id, by_shape))
    seen: dict[int, tuple[int, Any]] = {}  # holds on to each object, so that its id stays its own
    texts, pending = [], [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str | PurePath):
            texts.append(str(item))
        if isinstance(item, (str, PurePath, *_SCALARS)):
            digest.update(f"{item!r},".encode())
        elif id(item) in seen:
            digest.update(f"as {seen[id(item)][0]},".encode())
        elif isinstance(item, Tensor | np.ndarray) and item.dtype != object:
            seen[id(item)] = len(seen), item
            digest.update(f"{item.dtype}{tuple(item.shape)},".encode())
            digest.update(b"" if id(item) in shaped else _bytes_of(item))
        else:
            seen[id(item)] = len(seen), item
            parts = parts_of_set(item) if isinstance(item, set | frozenset) else _parts_of(item)
            pending += reversed(parts)
            digest.update(f"{len(parts)}:".encode())
    if with_files:
        files = [text for text in texts if "." in text and _is_file(text)]
        digest.update("".join(file_digests(files).values()).encode())
    return digest.hexdigest()[:16]


def _bytes_of(array: Any) -> Any:
    if isinstance(array, np.memmap) and array.filename:  # it may be larger than the memory
        return f"{file_digests([array.filename])}{array.offset}".encode() + array[:1].tobytes()
    if isinstance(array, np.ndarray):
        return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return array.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8).numpy().data


def _parts_of(item: Any) -> list[Any]:
    kind = type(item)
    if kind in (list, tuple):
        return list(item)
    if isinstance(item, dict):
        return list(item.items())
    if isinstance(item, ModuleType):
        return [item.__name__]
    if isinstance(item, type):
        members = _members(item) if _is_users(item.__module__) else []
        return [item.__qualname__, *members]
    if isinstance(item, FunctionType):
        return list(_function_parts(item))
    if isinstance(item, CodeType):  # without its file and lines, which a notebook changes
        return [item.co_code, item.co_consts, item.co_names]
    if isinstance(item, MethodType | staticmethod | classmethod):
        return [item.__func__, getattr(item, "__self__", None)]
    if isinstance(item, property):
        return [item.fget]
    if isinstance(item, nn.Module):
        return [kind, *_attributes(vars(item))]
    if not isinstance(item, _INCIDENTAL):
        with suppress(Exception):  # an open file or a lock, which is known by its kind alone
            reduced = item.__reduce_ex__(4)
            if isinstance(reduced, str):  # it is known by its name, as a cached function is
                return [reduced, getattr(item, "__wrapped__", None)]
            return [kind, *(list(p) if isinstance(p, Iterator) else p for p in reduced[1:])]
    return [kind]


def _members(kind: type) -> list[Any]:
    """Without what Python itself notes in a class."""
    named = vars(kind).items()
    own = [(n, v) for n, v in named if not n.startswith(("__", "_abc")) or type(v) is FunctionType]
    return [*kind.__bases__, *own]


def _function_parts(function: FunctionType) -> Iterator[Any]:
    yield getattr(function, "__wrapped__", None)
    if not _is_users(function.__globals__.get("__name__", "__main__")):
        yield function.__qualname__
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            yield cell.cell_contents
    values = map(function.__globals__.get, _names(function.__code__, "LOAD_GLOBAL"))
    attributes = list(_names(function.__code__, "LOAD_ATTR", "LOAD_METHOD"))
    for value in values:
        yield from _with_attributes(value, attributes)


def _with_attributes(value: Any, names: list[str]) -> Iterator[Any]:
    """Of a module of the user's, also what the code may read from it."""
    yield value
    if isinstance(value, ModuleType) and _is_users(value.__name__):
        for name in filter(vars(value).__contains__, names):
            yield from _with_attributes(vars(value)[name], [n for n in names if n != name])


def _names(code: CodeType, *operations: str) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner, *operations)


def _attributes(of_module: Mapping[str, Any]) -> Iterator[Any]:
    """Hooks are keyed by a count over the whole process."""
    for name, value in of_module.items():
        if name != "training":
            is_hooks = "_hooks" in name and isinstance(value, dict)
            yield name, list(value.values()) if is_hooks else value


def _is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return module == "__main__" or (file is not None and is_user_code(Path(file).resolve()))


def _is_file(text: str) -> bool:
    with suppress(OSError, ValueError):  # a text too long for a name
        return Path(text).is_file()
    return False
