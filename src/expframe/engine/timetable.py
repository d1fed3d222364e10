"""When a stage evaluates, logs, saves and ends."""

import math

from expframe.config.schema import Config
from expframe.engine.progress import Progress
from expframe.engine.schedules import Position

_UNTIMED_STEPS = 3


class Timetable:
    def __init__(self, config: Config, steps_per_epoch: int) -> None:
        self._config, self.steps_per_epoch = config, steps_per_epoch
        epochs, max_steps = config.train.epochs, config.train.max_steps
        self.total_steps = int(min((epochs or math.inf) * steps_per_epoch, max_steps or math.inf))
        """The length of the schedule."""
        self.last_step = self.total_steps
        self.is_timed = config.benchmark.mode == "performance"
        if config.benchmark.mode == "epoch_accuracy":
            self.last_step = min(self.total_steps, steps_per_epoch)
        elif self.is_timed:
            self.last_step = config.benchmark.warmup + config.benchmark.steps
            self.total_steps = max(self.total_steps, self.last_step)

    def first_timed_step(self, start: int) -> int:
        """The first steps after a start are slow."""
        warmup = self._config.benchmark.warmup if self.is_timed else _UNTIMED_STEPS
        return min(start + warmup, self.last_step - 1)

    def position(self, progress: Progress) -> Position:
        return Position(progress.step, self.total_steps, self.steps_per_epoch, progress.scores)

    def epoch_of(self, step: int) -> int:
        """The epoch, counted from 1, to which the `step`-th step belongs."""
        return math.ceil(step / self.steps_per_epoch)

    def is_over(self, progress: Progress) -> bool:
        patience = self._config.train.patience or math.inf
        return progress.step >= self.last_step or progress.evaluations_since_best >= patience

    def ends_epoch(self, step: int) -> bool:
        return step > 0 and step % self.steps_per_epoch == 0

    def evaluates(self, step: int) -> bool:
        settings = self._config.eval
        if self.is_timed:
            return False
        if step == 0:
            return settings.at_start
        if step == self.last_step or _is_multiple(step, settings.every_steps):
            return True
        if settings.epochs:
            return self.ends_epoch(step) and self.epoch_of(step) in settings.epochs
        return self._ends_epochs(step, settings.every_epochs)

    def logs(self, step: int) -> bool:
        return step == self.last_step or _is_multiple(step, self._config.log.every_steps)

    def saves(self, progress: Progress, minutes_since_save: float) -> bool:
        settings, step = self._config.checkpoint, progress.step
        if self.is_timed:
            return self.is_over(progress)
        return (
            self.is_over(progress)
            or _is_multiple(step, settings.every_steps)
            or self._ends_epochs(step, settings.every_epochs)
            or minutes_since_save >= (settings.every_minutes or math.inf)
        )

    def _ends_epochs(self, step: int, every: int | None) -> bool:
        return self.ends_epoch(step) and _is_multiple(self.epoch_of(step), every)


def _is_multiple(count: int, period: int | None) -> bool:
    return period is not None and count > 0 and count % period == 0
