"""A long list of paths in two objects. Reading a list changes its items' reference counts, so each
forked worker would end up with a copy of them all."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np


class OneFileEach(Sequence[Sequence[Path]]):
    """For the `_files` of a data set whose samples are single images."""

    def __init__(self, paths: Iterable[Path]) -> None:
        encoded = list(map(os.fsencode, paths))
        self._bytes, self._starts = b"".join(encoded), np.cumsum([0, *map(len, encoded)])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        return (Path(os.fsdecode(self._bytes[self._starts[index] : self._starts[index + 1]])),)
