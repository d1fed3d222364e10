"""A metric's noise between seeds."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

from expframe.runs.result import Direction

_MIN_RELATIVE_STD = 1e-3
_LINEAR_WITHIN_STEPS = 5  # so near to a perfect score, the logarithm would magnify every step


class SeedNoise:
    """How far a metric strays between seeds, and so how bad it may be by luck alone.

    This is Student's two-sample test, on the logarithm of the metric's error. Errors are skewed,
    the more so the nearer a metric is to perfect, and their logarithms are not.
    """

    def __init__(
        self, values: Sequence[float], better: Direction, samples: int, may_be_fraction: bool = True
    ) -> None:
        """A metric that counts `samples`, as accuracy does, moves in steps of their inverse."""
        self._sign = 1 if better == "lower" else -1
        is_in_unit_range = all(0 <= value <= 1 for value in values)
        self._is_fraction = may_be_fraction and better == "higher" and is_in_unit_range
        self._is_logarithmic = min(values) >= 0
        error = statistics.fmean(map(self._error, values))
        # Seeds that agree exactly say only that the spread is below the metric's finest step.
        counts = [value * samples for value in values]  # baselines keep six digits of each value
        is_count = samples > 0 and all(math.isclose(n, round(n), rel_tol=1e-5) for n in counts)
        size = min(error, 1 - error) if self._is_fraction else abs(error)
        step = max(1 / samples if is_count else 0, _MIN_RELATIVE_STD * size, 1e-12)
        self._offset = _LINEAR_WITHIN_STEPS * step
        self._min_std = step / (error + self._offset) if self._is_logarithmic else step
        self._values, self._mean = values, statistics.fmean(map(self._to_test_scale, values))

    def mean_of(self, values: Sequence[float]) -> float:
        """The mean, on the scale of the test."""
        if len(set(values)) == 1:
            return values[0]
        return self._from_test_scale(statistics.fmean(map(self._to_test_scale, values)))

    def quantile(self, chance: float, candidates: int) -> float:
        """The t that the mean of so many new seeds exceeds with this chance."""
        freedom = len(self._values) + candidates - 2
        return -_student_quantile(freedom, chance) if freedom else math.inf

    def worse_by(self, t: float, candidates: int, measured: Sequence[float] = ()) -> float:
        """The mean of so many new seeds that is `t` standard errors worse than expected. The
        spread is pooled over the baseline and the `measured` ones."""
        groups = [[*map(self._to_test_scale, g)] for g in (self._values, measured) if len(g) > 1]
        squares = sum(math.dist(g, [statistics.fmean(g)] * len(g)) ** 2 for g in groups)
        variance = squares / max(sum(len(group) - 1 for group in groups), 1)
        std = max(math.sqrt(variance), self._min_std)
        standard_error = std * math.sqrt(1 / len(self._values) + 1 / candidates)
        return self._from_test_scale(self._mean + t * standard_error)

    def _error(self, value: float) -> float:
        return 1 - value if self._is_fraction else value

    def _to_test_scale(self, value: float) -> float:
        """Larger is worse."""
        if not self._is_logarithmic:
            return self._sign * value
        logarithm = math.log(max(self._error(value) + self._offset, self._offset / 2))
        return logarithm if self._is_fraction else self._sign * logarithm

    def _from_test_scale(self, scaled: float) -> float:
        if not self._is_logarithmic:
            return self._sign * scaled
        logarithm = scaled if self._is_fraction else self._sign * scaled
        return self._error(math.exp(min(logarithm, 700)) - self._offset)


@cache
def _student_quantile(freedom: int, chance: float) -> float:
    from scipy.special import stdtrit  # slow to import, and rarely needed

    return float(stdtrit(freedom, chance))
