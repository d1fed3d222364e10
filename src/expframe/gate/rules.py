"""Where a metric's limit lies: by a sequential test of seeds, or failing that by a margin."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from expframe.config.schema import Benchmark
from expframe.gate.noise import SeedNoise
from expframe.runs.result import Direction

_FALLBACK_MARGIN = 0.1
_SPEED_MARGIN = 0.1  # repeats on one day do not show how a machine differs from day to day
_HOPELESS = 100  # times the expected error, where no untrained model's is known
_CLEAR_GAIN = 0.1  # of an untrained model's figure, or of its error if that is less
_MISSED = 0.1  # the chance of missing the drop that is reported as detectable
_MISSED_EARLY = 0.02  # the part of it that a sequence loses by passing early


class Look(NamedTuple):
    """One stage of the test. The shares of all stages and `_SINGLE_SEEDS` add up to 1, which
    bounds the false alarms of the whole test, however the stages are correlated."""

    candidates: int
    share: float  # of the false alarms
    doubt: float = 0  # a p-value below this calls for the next look


_SEQUENCE = (Look(1, share=0, doubt=0.23), Look(2, share=0.15, doubt=0.08), Look(5, share=0.7))
_SINGLE_SEEDS = 0.15  # one seed that diverges would widen the pooled spread enough to hide in it


@dataclass(frozen=True)
class Band:
    """Values of a metric. Each from `best` to `worst` may be luck."""

    expected: float
    best: float
    worst: float
    doubt: float  # up to here, the candidates' mean passes
    limit: float  # beyond here, it fails
    last_limit: float  # what the limit will be at the last look, by the spread so far
    single_limit: float  # beyond here, one candidate fails them all
    detectable: float | None


@dataclass(frozen=True)
class Rule:
    margin: float | None  # None for the statistical test
    alpha: float  # the gate's false alarm rate, divided by the tested metrics (Bonferroni)
    looks: Sequence[Look]  # this one, and those that may follow
    samples: int
    is_speed: bool
    description: str

    @classmethod
    def of(
        cls,
        settings: Benchmark,
        seeds: int,
        candidates: int,
        metrics: int,
        samples: int,
        is_sequential: bool,
    ) -> "Rule":
        """For `candidates` new seeds against the baseline's `seeds`."""
        margin, is_speed = settings.margin, settings.mode == "performance"
        looks = [Look(candidates, share=1 - _SINGLE_SEEDS if candidates > 1 else 1)]
        rate = f"with {100 * settings.false_alarms:g}% false alarms for the whole gate"
        if margin is not None:
            text = f"a fixed margin of {margin:.0%} beyond the baseline's worst run"
        elif is_sequential:
            looks = [look for look in _SEQUENCE if look.candidates >= candidates]
            text = (
                f"a sequential test of up to {looks[-1].candidates} against {seeds} seeds, {rate}"
            )
        elif seeds < 3 and seeds + candidates < 6:  # Student's bound would be uselessly wide
            margin, runs = _FALLBACK_MARGIN, "one run" if seeds == 1 else "two runs"
            text = f"a fixed margin of {margin:.0%}, since a baseline of {runs} has no spread"
        else:
            text = f"a one-sided test of {candidates} against {seeds} seeds, {rate}"
        alpha = settings.false_alarms / max(metrics, 1)
        return cls(margin, alpha, looks, 0 if is_speed else samples, is_speed, text)

    def band(self, values: Sequence[float], measured: Sequence[float], better: Direction) -> Band:
        """`values` are the baseline's, and `measured` the candidates'."""
        if self.margin is not None:
            return _margin_band(values, better, self.margin)
        noise, now, last = self.noise(values, better), self.looks[0], self.looks[-1]
        expected, least_drop = noise.mean_of(values), 0.0
        if self.is_speed:
            least_drop = _SPEED_MARGIN * abs(expected)

        def bound(t: float, candidates: int, pooled: Sequence[float] = measured) -> float:
            value = noise.worse_by(t, candidates, pooled)
            drop = math.copysign(least_drop, t) * (1 if better == "lower" else -1)
            return expected + drop if abs(value - expected) < least_drop else value

        t_single = noise.quantile(self.alpha * _SINGLE_SEEDS / last.candidates, 1)
        t_limit = noise.quantile(self.alpha * now.share, now.candidates) if now.share else t_single
        t_last = noise.quantile(self.alpha * last.share, last.candidates)
        t_power = noise.quantile(_MISSED - _MISSED_EARLY * (last in _SEQUENCE), last.candidates)
        t_luck = noise.quantile(self.alpha, now.candidates)
        t_doubt = min(noise.quantile(now.doubt, now.candidates), t_limit) if now.doubt else t_limit
        if not (knows_spread := len(values) + now.candidates >= 4):
            t_luck, t_doubt = 0, 0
        detectable = abs(bound(t_last + t_power, last.candidates) - expected)
        return Band(
            expected,
            best=bound(-t_luck, now.candidates),
            worst=bound(t_luck, now.candidates),
            doubt=bound(t_doubt, now.candidates),
            limit=bound(t_limit, now.candidates),
            last_limit=bound(t_last, last.candidates),
            single_limit=bound(t_single, 1, pooled=()),
            detectable=detectable if knows_spread else None,
        )

    def noise(self, values: Sequence[float], better: Direction) -> SeedNoise:
        # A speed below one sample a second is still not a fraction.
        return SeedNoise(values, better, self.samples, may_be_fraction=not self.is_speed)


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
    best, limit, none = (high, low, -math.inf) if better == "higher" else (low, high, math.inf)
    expected = statistics.fmean(values)
    return Band(expected, best, limit, limit, limit, limit, none, abs(limit - expected))
