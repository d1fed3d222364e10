"""A mapping whose values wait in a file, since thousands of flows would not fit in memory."""

import os
import pickle
from collections.abc import Iterator, Mapping
from io import BytesIO
from typing import IO, Any, TypeVar

import torch
from torch import Tensor

K = TypeVar("K")


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """torch would pickle a view's whole batch, and copy it twice on the way."""
        if type(value) is not Tensor or value.layout != torch.strided:
            return NotImplemented
        try:
            return torch.from_numpy, (value.detach().numpy(),)
        except (RuntimeError, TypeError):  # NumPy lacks its type or its device
            return value.detach().clone().__reduce_ex__(pickle.DEFAULT_PROTOCOL)


def pickled(value: Any) -> bytes:
    _Pickler(buffer := BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


class Spool(Mapping[K, Any]):
    """`file` should have no name, so that nobody else can write to it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._offsets = file, dict[K, int]()

    def add(self, key: K, value: Any) -> None:
        self._offsets[key] = self._file.seek(0, os.SEEK_END)
        _Pickler(self._file, pickle.HIGHEST_PROTOCOL).dump(value)

    def __getitem__(self, key: K) -> Any:
        self._file.seek(self._offsets[key])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[K]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)
