"""What a task adds to `expframe analyze`: columns for each sample, tables and charts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

Where = Mapping[str, Any]
"""Selects the samples that have these values in these columns."""


@dataclass(frozen=True)
class Table:
    """A table on the page of `expframe analyze`."""

    title: str
    note: str
    """A sentence under the title."""
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    links: Mapping[tuple[int, int], Where] = field(default_factory=dict)
    """By row and column, the samples that a click on that cell shows."""
    is_matrix: bool = False
    """Whether its numbers are shaded."""


@dataclass(frozen=True)
class Chart:
    """A line chart on the page of `expframe analyze`."""

    title: str
    x_label: str
    x: Sequence[float]
    lines: Mapping[str, Sequence[float]]
    """By name, a value for each `x`."""


@dataclass(frozen=True)
class Findings:
    """What a task's `analyze` returns."""

    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """For each sample a text, a number or None."""
    ranking: tuple[str, str] | None = None
    """The column that says how good a sample's prediction is, and whether `higher` or `lower` is
    better. Without it, the metrics are computed for each sample, and the monitored one ranks."""
    sections: Sequence[Table | Chart] = ()
    summary: Sequence[str] = ()
    """Lines for the terminal."""
    draws_truth_apart: bool = False
    """Whether the truth gets a picture of its own, beside the prediction's."""


@dataclass(frozen=True)
class Bins:
    """Means of some values by the range that another falls in, pooled over all samples."""

    title: str
    note: str
    quantity: str
    counted: str
    edges: Sequence[float]
    names: Sequence[str]

    def sums(self, quantity: Any, *values: Any) -> Any:
        """Of one sample: an array (1 + names, bins), whose first row counts."""
        weights, edges = (None, *(np.asarray(v, np.float64) for v in values)), self.edges
        places = np.digitize(np.asarray(quantity), edges[1:])
        return np.array([np.bincount(places, w, len(edges)) for w in weights], np.float64)

    def table(self, sums: Sequence[Any]) -> list[Table]:
        """Empty if no sample has sums."""
        counts, *totals = sum((s for s in sums if s is not None), np.zeros((1, len(self.edges))))
        ranges = [f"{low:g} to {high:g}" for low, high in pairwise(self.edges)]
        rows = [
            [name, int(counts[n]), *(float(total[n] / counts[n]) for total in totals)]
            for n, name in enumerate([*ranges, f"over {self.edges[-1]:g}"])
            if counts[n]
        ]
        columns = [self.quantity, self.counted, *self.names]
        return [Table(self.title, self.note, columns, rows)] if rows else []
