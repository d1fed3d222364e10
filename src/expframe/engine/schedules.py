"""Learning-rate schedules. Each is a function of where the run stands, and so has no state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Position:
    step: int  # the step about to be taken, counted from 0
    total_steps: int
    steps_per_epoch: int
    scores: Sequence[float] = ()
    """The monitored metric at each evaluation so far, signed so that higher is better."""

    @property
    def epoch(self) -> int:
        """How many epochs are complete."""
        return self.step // self.steps_per_epoch

    @property
    def share(self) -> float:
        return self.step / self.total_steps


@dataclass(kw_only=True)
class Constant:
    """A linear warm-up, which scales the start of any schedule without shifting it."""

    warmup_epochs: NonNegativeFloat = 0
    warmup_steps: Annotated[int, Field(ge=0)] = 0

    def __call__(self, at: Position) -> float:
        """The factor on `optimizer.lr`. It is never 0 during the warm-up."""
        warmup = self.warmup_steps + self.warmup_epochs * at.steps_per_epoch
        return min(1.0, (at.step + 1) / max(warmup, 1)) * self.decay(at)

    def decay(self, at: Position) -> float:
        return 1.0


@dataclass(kw_only=True)
class Step(Constant):
    milestones: list[PositiveFloat]
    """After how many epochs the rate falls; a value below 1 is a share of the run."""
    gamma: PositiveFloat = 0.1

    def decay(self, at: Position) -> float:
        epochs = at.step / at.steps_per_epoch
        return self.gamma ** sum((at.share if m < 1 else epochs) >= m for m in self.milestones)


@dataclass(kw_only=True)
class Exponential(Constant):
    gamma: PositiveFloat = 0.95  # the factor for each epoch
    after_step: Annotated[int, Field(ge=0)] | None = None
    """If set, the rate holds until this step, and `gamma` is the factor for each step after it."""

    def decay(self, at: Position) -> float:
        if self.after_step is None:
            return self.gamma**at.epoch
        return self.gamma ** max(0, at.step - self.after_step)


@dataclass(kw_only=True)
class Poly(Constant):
    power: PositiveFloat = 0.9
    final: Fraction = 0

    def decay(self, at: Position) -> float:
        return self.final + (1 - self.final) * math.pow(1 - at.share, self.power)


@dataclass(kw_only=True)
class Cosine(Constant):
    final: Fraction = 0

    def decay(self, at: Position) -> float:
        return self.final + (1 - self.final) * (1 + math.cos(math.pi * at.share)) / 2


@dataclass(kw_only=True)
class OneCycle(Constant):
    """Straight up from `initial` to the full rate at `peak`, then straight down to `final`."""

    peak: Annotated[float, Field(gt=0, lt=1)] = 0.2
    initial: Fraction = 0.04
    final: Fraction = 0

    def decay(self, at: Position) -> float:
        if at.share < self.peak:
            return self.initial + (1 - self.initial) * at.share / self.peak
        return self.final + (1 - self.final) * (1 - at.share) / (1 - self.peak)


@dataclass(kw_only=True)
class Plateau(Constant):
    patience: PositiveInt = 3
    """The rate falls after each so many evaluations in a row without a new best."""
    gamma: PositiveFloat = 0.1

    def decay(self, at: Position) -> float:
        best, waited, cuts = -math.inf, 0, 0
        for score in at.scores:
            best, waited = (score, 0) if score > best else (best, waited + 1)
            if waited == self.patience:
                waited, cuts = 0, cuts + 1
        return self.gamma**cuts
