"""Samples that a data set gave all at once, as one array for each key."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from numpy.typing import NDArray

from expframe.interfaces.task import Sample


class StackedSamples(Sequence[Sample]):
    """A task that knows this class takes the `columns`, and no sample is ever made."""

    def __init__(self, columns: Mapping[str, NDArray[Any]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns["image"])

    def __getitem__(self, index: Any) -> Any:
        return self._samples[index]

    @cached_property
    def _samples(self) -> list[Sample]:
        rows = zip(*map(_rows_of, self.columns.values()), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in rows]


def _rows_of(column: NDArray[Any]) -> Sequence[Any]:
    is_label = column.ndim == 1 and column.dtype.kind in "iu"
    return list(column.tolist()) if is_label else torch.tensor(column).unbind()
