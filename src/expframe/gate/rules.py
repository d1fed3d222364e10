"""Where a figure's limit lies: by the spread between seeds, or failing that by a margin."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from expframe.config.schema import Benchmark
from expframe.gate.noise import Noise
from expframe.runs.result import Direction

FEWEST_SEEDS = 3
"""With two, Student's bound is over 60 spreads wide, and nothing could fail."""
_FALLBACK_MARGIN = 0.1
_SPEED_MARGIN = 0.1
"""Repeats on one day do not show how a machine differs from day to day."""


@dataclass(frozen=True)
class Band:
    expected: float
    best: float
    """Beyond this, a figure is clearly better."""
    limit: float
    detectable: float


@dataclass(frozen=True)
class Rule:
    margin: float | None
    """None for the statistical test."""
    chance: float
    """Of a false alarm from one figure. The gate's rate is shared out equally (Bonferroni)."""
    candidates: int
    samples: int
    is_speed: bool
    description: str

    @classmethod
    def of(
        cls, settings: Benchmark, seeds: int, candidates: int, figures: int, samples: int
    ) -> "Rule":
        margin, is_speed = settings.margin, settings.mode == "performance"
        if margin is not None:
            told = f"a fixed margin of {margin:.0%} beyond the baseline's worst run"
        elif seeds < FEWEST_SEEDS:
            margin, runs = _FALLBACK_MARGIN, "one run" if seeds == 1 else "two runs"
            told = f"a fixed margin of {margin:.0%}, since a baseline of {runs} has no spread"
        else:
            told = (
                f"a one-sided test of {candidates} against {seeds} seeds, "
                f"with {100 * settings.false_alarms:g}% false alarms for the whole gate"
            )
        chance = settings.false_alarms / max(figures, 1)
        return cls(margin, chance, candidates, 0 if is_speed else samples, is_speed, told)

    def band(self, values: Sequence[float], better: Direction) -> Band:
        if self.margin is not None or len(values) < FEWEST_SEEDS:
            return _by_margin(values, better, self.margin or _FALLBACK_MARGIN)
        noise = self._noise(values, better)
        expected = noise.typical(values)
        best, limit = noise.bounds(self.chance, self.candidates)
        detectable = noise.detectable(self.chance, self.candidates)
        least = _by_margin([expected], better, _SPEED_MARGIN)
        if self.is_speed and abs(limit - expected) < least.detectable:
            return least
        return Band(expected, best, limit, detectable)

    def measured(self, own: Sequence[float], values: Sequence[float], better: Direction) -> float:
        """The candidates' figures as one."""
        return self._noise(values, better).typical(own)

    def _noise(self, values: Sequence[float], better: Direction) -> Noise:
        # A speed below one sample a second is still no share.
        return Noise(values, better, self.samples, may_be_share=not self.is_speed)


def _by_margin(values: Sequence[float], better: Direction, margin: float) -> Band:
    low, high = min(values) - margin * abs(min(values)), max(values) + margin * abs(max(values))
    best, limit = (high, low) if better == "higher" else (low, high)
    expected = statistics.fmean(values)
    return Band(expected, best, limit, abs(limit - expected))
