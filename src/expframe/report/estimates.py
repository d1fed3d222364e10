"""Means over seeds, and how sure a difference between two of them is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from expframe.gate.noise import t_quantile

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    mean: float
    spread: float | None
    """The standard deviation. One seed has none."""
    seeds: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate | None":
        if not values:
            return None
        mean, count = math.fsum(values) / len(values), len(values)
        squares = math.fsum((value - mean) ** 2 for value in values)
        return cls(mean, math.sqrt(squares / (count - 1)) if count > 1 else None, count)


@dataclass(frozen=True)
class Difference:
    value: float
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, own: Estimate, best: Estimate) -> "Difference":
        """With Welch's interval, since a worse setting is often a noisier one too."""
        value = own.mean - best.mean
        if own.spread is None or best.spread is None or own.spread == best.spread == 0:
            return cls(value, None)
        a, b = own.spread**2 / own.seeds, best.spread**2 / best.seeds
        degrees = (a + b) ** 2 / (a**2 / (own.seeds - 1) + b**2 / (best.seeds - 1))
        reach = t_quantile((1 + CONFIDENCE) / 2, degrees) * math.sqrt(a + b)
        return cls(value, (value - reach, value + reach))

    @property
    def is_beyond_noise(self) -> bool:
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]
