"""One figure of the candidates, held against its band."""

from collections.abc import Sequence
from dataclasses import dataclass

from expframe.gate.rules import Band
from expframe.runs.result import Comparison, Direction


@dataclass(frozen=True)
class Reading:
    epoch: int  # 0 where nothing was trained
    name: str
    better: Direction
    band: Band
    mean: float | None  # None if a candidate's value is missing or not finite
    values: Sequence[float]
    is_tested: bool  # if not, it is only shown
    is_repeat: bool = False  # whether it is one of the baseline's own, which cannot be bad luck
    is_too_noisy: bool = False

    @property
    def failure(self) -> str | None:
        name = self.name + (f" at epoch {self.epoch}" if self.epoch else "")
        if self.mean is None:
            return f"{name} is missing or not finite"
        if self.is_too_noisy:
            return (
                f"{self.name} is too noisy to be judged: with its limit of "
                f"{self.band.last_limit:.4f}, a model that has learnt nothing would pass. Write "
                "the baseline with more benchmark.seeds or more validation samples, test a "
                "steadier metric with benchmark.metrics, or set benchmark.margin"
            )
        if self._is_beyond(self.mean, self.band.limit):
            return f"{name} is {self.mean:.4f}, beyond the limit of {self.band.limit:.4f}"
        for value in self.values:
            if self._is_beyond(value, limit := self.band.single_limit):
                return f"{name} is {value:.4f} for one seed, beyond the limit of {limit:.4f}"
        return None

    @property
    def is_in_doubt(self) -> bool:
        is_poor = self.mean is not None and self._is_beyond(self.mean, self.band.doubt)
        return is_poor and not self.failure

    def as_comparison(self) -> Comparison:
        """Its limit is the one that has decided."""
        band, is_tested, failure = self.band, self.is_tested, self.failure
        # A band without a spread has no width, and shows no gain.
        is_clear = is_tested and band.detectable is not None and self.mean is not None
        comparison = Comparison(
            epoch=self.epoch,
            name=self.name,
            expected=band.expected,
            measured=self.mean,
            limit=(band.limit if failure and self.values else band.doubt) if is_tested else None,
            detectable=band.detectable if is_tested else None,
            band=sorted([band.best, band.worst]),
            passed=not (failure or self.is_in_doubt),
            improved=is_clear and self._is_beyond(band.best, self.mean or 0),
        )
        if self.is_in_doubt:
            comparison["in_doubt"] = True
        if self.is_too_noisy:
            comparison["too_noisy"] = True
        return comparison

    def _is_beyond(self, value: float, bound: float) -> bool:
        is_worse = value < bound if self.better == "higher" else value > bound
        return is_worse and self.is_tested and not self.is_repeat
