"""The config's metrics. Each sees all samples at once, so the ranks cannot change its figure."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from expframe.engine.records import OnDisk
from expframe.errors import InputError, suggest
from expframe.runs.result import Direction

_PAIRS_AT_ONCE = 16


@dataclass(frozen=True)
class Metric:
    name: str
    compute: Any
    """A function of (predictions, targets), or an object with torchmetrics' three methods."""
    direction: Direction = "higher"
    key: str | None = None  # the entry to take, if it gives a dict

    def __call__(self, pairs: Sequence[tuple[Any, Any]]) -> float:
        if not pairs:
            raise InputError(f"metrics.{self.name}: no sample has a truth. Check the data.")
        size = (
            _PAIRS_AT_ONCE
            if is_stateful(self.compute) and isinstance(pairs, OnDisk)
            else len(pairs)
        )
        if is_stateful(self.compute):
            self.compute.reset()
        try:
            for start in range(0, len(pairs), size):
                predictions, targets = map(_stacked, zip(*pairs[start : start + size], strict=True))
                value = self._feed(predictions, targets)
            value = self.compute.compute() if is_stateful(self.compute) else value
        except (ValueError, RuntimeError) as error:
            tensors = (x for x in (predictions, targets) if isinstance(x, Tensor))
            given = " and ".join(f"{x.dtype} {list(x.shape)}" for x in tensors) or "lists"
            raise InputError(
                f"metrics.{self.name} refuses its inputs ({given}): {error}\n"
                "Check its arguments, or wrap it in a function that converts them. A classifier's "
                "predictions are probabilities, and predictions.argmax(dim=1) are its classes."
            ) from error
        return self._as_number(value, len(pairs))

    def _feed(self, predictions: Any, targets: Any) -> Any:
        if not is_stateful(self.compute):
            is_sklearns = next(iter(inspect.signature(self.compute).parameters), None) == "y_true"
            return self.compute(
                *((targets, predictions) if is_sklearns else (predictions, targets))
            )
        if isinstance(predictions, list) and isinstance(predictions[0], Tensor):
            for prediction, target in zip(predictions, targets, strict=True):  # of many shapes
                self.compute.update(prediction[None], target[None])
        else:
            self.compute.update(predictions, targets)
        return None

    def _as_number(self, value: Any, samples: int) -> float:
        key = f"metrics.{self.name}"
        if isinstance(value, Mapping):
            if self.key not in value:
                hint = suggest(self.key or "", value)
                raise InputError(f"{key} gives a dict. Name an entry with +{key}.key=NAME. {hint}")
            value = value[self.key]
        elif self.key is not None:
            raise InputError(f"{key} gives no dict. Drop {key}.key.", f"{key}.key")
        values = np.asarray(value.double() if isinstance(value, Tensor) else value, np.float64)
        if values.size != 1 and (is_stateful(self.compute) or values.shape != (samples,)):
            raise InputError(
                f"{key} gives shape {values.shape} for {samples} samples. Let it give one number, "
                "or as a function one for each sample.",
                key,
            )
        return float(values.mean())


def is_stateful(metric: object) -> bool:
    return all(hasattr(metric, method) for method in ("reset", "update", "compute"))


def _stacked(values: Sequence[Any]) -> Any:
    """One tensor whose first axis is the samples', or a list where the shapes differ."""
    if not all(isinstance(v, Tensor | np.ndarray | np.generic | int | float) for v in values):
        return list(values)
    tensors = list(map(torch.as_tensor, values))
    return torch.stack(tensors) if len({tensor.shape for tensor in tensors}) == 1 else tensors
