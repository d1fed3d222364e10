"""Where a metric's limit lies: by the spread between seeds, or failing that by a margin."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from expframe.config.schema import Benchmark
from expframe.runs.result import Direction

_MIN_SEEDS = 3  # with two, Student's bound is over 60 standard deviations wide
_FALLBACK_MARGIN = 0.1
_SPEED_MARGIN = 0.1  # repeats on one day do not show how a machine differs from day to day
_MIN_RELATIVE_STD = 1e-3
_LINEAR_WITHIN_STEPS = 5  # so near to a perfect score, the logarithm would magnify every step
_HOPELESS = 100  # times the expected error, where no untrained model's is known
_CLEAR_GAIN = 0.1  # of an untrained model's figure, or of its error if that is less
_POWER = 0.9  # the chance of catching the drop that is reported as detectable


@dataclass(frozen=True)
class Band:
    expected: float
    best: float  # beyond this, a metric is clearly better
    limit: float
    detectable: float


@dataclass(frozen=True)
class Rule:
    margin: float | None  # None for the statistical test
    alpha: float  # the gate's false alarm rate, divided by the tested metrics (Bonferroni)
    candidates: int
    samples: int
    is_speed: bool
    description: str

    @classmethod
    def of(
        cls, settings: Benchmark, seeds: int, candidates: int, metrics: int, samples: int
    ) -> "Rule":
        margin, is_speed = settings.margin, settings.mode == "performance"
        if margin is not None:
            text = f"a fixed margin of {margin:.0%} beyond the baseline's worst run"
        elif seeds < _MIN_SEEDS:
            margin, runs = _FALLBACK_MARGIN, "one run" if seeds == 1 else "two runs"
            text = f"a fixed margin of {margin:.0%}, since a baseline of {runs} has no spread"
        else:
            text = (
                f"a one-sided test of {candidates} against {seeds} seeds, "
                f"with {100 * settings.false_alarms:g}% false alarms for the whole gate"
            )
        alpha = settings.false_alarms / max(metrics, 1)
        return cls(margin, alpha, candidates, 0 if is_speed else samples, is_speed, text)

    def band(self, values: Sequence[float], better: Direction) -> Band:
        if self.margin is not None or len(values) < _MIN_SEEDS:
            return _margin_band(values, better, self.margin or _FALLBACK_MARGIN)
        band = self.noise(values, better).band(self.alpha, self.candidates)
        narrowest = _margin_band([band.expected], better, _SPEED_MARGIN)
        if self.is_speed and abs(band.limit - band.expected) < narrowest.detectable:
            return narrowest
        return band

    def noise(self, values: Sequence[float], better: Direction) -> "SeedNoise":
        # A speed below one sample a second is still not a fraction.
        return SeedNoise(values, better, self.samples, may_be_fraction=not self.is_speed)


class SeedNoise:
    """How far a metric strays between seeds, and so how bad it may be by luck alone.

    This is Student's one-sided prediction bound, on the logarithm of the metric's error. Errors are
    skewed, the more so the nearer a metric is to perfect, and their logarithms are not.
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
        min_std = step / (error + self._offset) if self._is_logarithmic else step

        scaled = [self._to_test_scale(value) for value in values]
        self._values, self._mean = values, statistics.fmean(scaled)
        self._std = max(statistics.stdev(scaled) if len(values) > 1 else 0, min_std)

    def mean_of(self, values: Sequence[float]) -> float:
        """The mean, on the scale of the test."""
        if len(set(values)) == 1:
            return values[0]
        return self._from_test_scale(statistics.fmean(map(self._to_test_scale, values)))

    def band(self, alpha: float, candidates: int) -> Band:
        """For the mean of `candidates` new seeds, which is beyond each end with chance `alpha`."""
        from scipy.special import stdtrit  # Student's quantile; slow to import, and rarely needed

        t_limit, t_power = (float(stdtrit(len(self._values) - 1, p)) for p in (1 - alpha, _POWER))
        standard_error = self._std * math.sqrt(1 / len(self._values) + 1 / candidates)

        def worse_by(t: float) -> float:
            return self._from_test_scale(self._mean + t * standard_error)

        detectable = abs(worse_by(t_limit + t_power) - worse_by(0))
        return Band(self.mean_of(self._values), worse_by(-t_limit), worse_by(t_limit), detectable)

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


def is_beyond_reach(
    limit: float, expected: float, better: Direction, untrained: float | None = None
) -> bool:
    """Whether a limit lets the worst model pass, or an `untrained` one that is clearly worse."""
    sign = 1 if better == "higher" else -1
    if untrained is not None:
        is_fraction = better == "higher" and 0 <= untrained <= expected <= 1
        scale = min(untrained, 1 - untrained) if is_fraction else abs(untrained)
        if sign * (expected - untrained) > _CLEAR_GAIN * scale:
            return sign * (limit - untrained) <= 0
    return limit <= 0 <= expected if better == "higher" else 0 < _HOPELESS * expected <= limit


def _margin_band(values: Sequence[float], better: Direction, margin: float) -> Band:
    low, high = min(values) - margin * abs(min(values)), max(values) + margin * abs(max(values))
    best, limit = (high, low) if better == "higher" else (low, high)
    expected = statistics.fmean(values)
    return Band(expected, best, limit, abs(limit - expected))
