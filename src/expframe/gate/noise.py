"""How far a figure strays between seeds, and so how bad it may be by luck alone.

This is Student's one-sided prediction bound, on the logarithm of the figure's error. Errors are
skewed, the more so the nearer a metric is to perfect, and their logarithms are not.
"""

import math
import statistics
from collections.abc import Sequence
from functools import cache

from expframe.runs.result import Direction

_LEAST_RELATIVE_SPREAD = 1e-3
_LINEAR_WITHIN_STEPS = 5
_POWER = 0.9


@cache
def t_quantile(share: float, degrees: float) -> float:
    from scipy.special import stdtrit  # slow to import, and most commands need none

    return float(stdtrit(degrees, share))


class Noise:
    def __init__(
        self, values: Sequence[float], better: Direction, samples: int, may_be_share: bool = True
    ) -> None:
        """`samples` is how many the figure was measured on, in case it counts them."""
        self._sign = 1 if better == "lower" else -1
        self._is_share = may_be_share and better == "higher" and all(0 <= v <= 1 for v in values)
        self._is_logarithmic = min(values) >= 0
        error = statistics.fmean(map(self._error, values))
        # Seeds that agree exactly say only that the spread is below the figure's finest step.
        counts = samples > 0 and all(_is_whole(value * samples) for value in values)
        size = min(error, 1 - error) if self._is_share else abs(error)
        step = max(counts / max(samples, 1), _LEAST_RELATIVE_SPREAD * size, 1e-12)
        self._offset = _LINEAR_WITHIN_STEPS * step
        least = step / (error + self._offset) if self._is_logarithmic else step

        badness = [self._badness(value) for value in values]
        self._seeds, self._mean = len(values), statistics.fmean(badness)
        self._spread = max(statistics.stdev(badness) if len(values) > 1 else 0, least)

    def typical(self, values: Sequence[float]) -> float:
        """The mean, on the scale of the test."""
        if len(set(values)) == 1:
            return values[0]
        return self._value(statistics.fmean(map(self._badness, values)))

    def bounds(self, chance: float, candidates: int) -> tuple[float, float]:
        """The best and the worst that the typical value of so many new seeds may be. Luck goes
        beyond each with the given chance."""
        reach = t_quantile(1 - chance, self._seeds - 1) * self._standard_error(candidates)
        return self._value(self._mean - reach), self._value(self._mean + reach)

    def detectable(self, chance: float, candidates: int) -> float:
        """The drop that goes beyond the worse bound about nine times in ten."""
        quantiles = t_quantile(1 - chance, self._seeds - 1) + t_quantile(_POWER, self._seeds - 1)
        reach = quantiles * self._standard_error(candidates)
        return abs(self._value(self._mean + reach) - self._value(self._mean))

    def _standard_error(self, candidates: int) -> float:
        return self._spread * math.sqrt(1 / self._seeds + 1 / candidates)

    def _error(self, value: float) -> float:
        return 1 - value if self._is_share else value

    def _badness(self, value: float) -> float:
        if not self._is_logarithmic:
            return self._sign * value
        logarithm = math.log(max(self._error(value) + self._offset, self._offset / 2))
        return logarithm if self._is_share else self._sign * logarithm

    def _value(self, badness: float) -> float:
        if not self._is_logarithmic:
            return self._sign * badness
        logarithm = badness if self._is_share else self._sign * badness
        return self._error(math.exp(min(logarithm, 700)) - self._offset)


def _is_whole(count: float) -> bool:
    return math.isclose(count, round(count), rel_tol=1e-5)  # baselines keep six digits
