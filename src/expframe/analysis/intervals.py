"""How much a metric owes to the choice of samples, by resampling them (the bootstrap)."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import stats

from expframe.errors import ExpframeError

CONFIDENCE = 0.95
MIN_GROUPS = 10

Interval = tuple[float, float]
Statistic = Callable[[Sequence[int]], Mapping[str, float]]
"""From the positions of some samples to their metrics."""


def resample(statistic: Statistic, groups: Sequence[Any]) -> dict[str, Any]:
    """Each metric's values over the resamples, with NaN where one does not give it. `groups` has a
    name for each sample, and those of one name are drawn together. The draws depend on nothing
    else, so two models' values are paired."""
    members = defaultdict(list)
    for position, name in enumerate(groups):
        members[name].append(position)
    units, rng = list(members.values()), np.random.default_rng(0)
    count = 999 if len(groups) <= 200 else 399 if len(groups) <= 2000 else 199
    values: dict[str, Any] = defaultdict(lambda: np.full(count, np.nan))
    for number in range(count):
        drawn = [
            n for unit in rng.integers(len(units), size=len(units)).tolist() for n in units[unit]
        ]
        with suppress(ExpframeError):  # such as images that happen to have no object
            for name, value in statistic(drawn).items():
                values[name][number] = value
    return dict(values)


def interval_of(values: Any, units: int) -> Interval | None:
    """Percentiles, widened for few units as Student's t is (Hesterberg, 2015). None if there are
    too few, or if resamples often lack the metric."""
    if units < 2 or np.isnan(values).mean() > 1 - CONFIDENCE:
        return None
    reach = stats.t.ppf((1 + CONFIDENCE) / 2, units - 1) * (units / (units - 1)) ** 0.5
    low, high = np.nanquantile(values, stats.norm.cdf([-reach, reach]), method="weibull")
    return float(low), float(high)
