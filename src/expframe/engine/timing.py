"""Where a stage's time goes: a stopwatch, and torch's profiler."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from expframe.data.batches import GlobalBatch
from expframe.distributed.heartbeat import Heartbeat
from expframe.engine.progress import Progress
from expframe.engine.runtime import Runtime
from expframe.engine.stage import Stage

log = logging.getLogger(__name__)

_PROFILER_WARMUP_STEPS, _PROFILED_STEPS = 3, 5


class Stopwatch:
    """Adds its times to the stage's `Progress`."""

    def __init__(self, progress: Progress, stage: Stage, heartbeat: Heartbeat) -> None:
        self._progress, self._cadence, self._heartbeat = progress, stage.cadence, heartbeat
        self._first_timed_step = min(progress.step + stage.cadence.untimed_steps, stage.steps - 1)
        self.restart()

    def restart(self) -> None:
        self._lap_start, self._waited = time.perf_counter(), self._heartbeat.seconds_waited
        self._lap_seconds = 0.0

    def lap(self, activity: str) -> None:
        """Books the time since the last lap. Waiting for other ranks counts as communication."""
        seconds = time.perf_counter() - self._lap_start
        waited = self._heartbeat.seconds_waited - self._waited
        for name, part in ((activity, seconds - waited), ("communication", waited)):
            self._progress.seconds[name] = self._progress.seconds.get(name, 0.0) + part
        self.restart()
        self._lap_seconds = seconds

    def end_step(self, batch: GlobalBatch) -> None:
        """A step's time is its computing, and the lap before it, which loaded its data."""
        loading = self._lap_seconds
        self.lap("compute")
        if batch.step >= self._first_timed_step:
            self._progress.timed_samples += batch.size
            self._progress.timed_seconds += loading + self._lap_seconds
            if self._cadence.record_throughputs:
                self._progress.step_rates.append(batch.size / (loading + self._lap_seconds))


@contextmanager
def profiling(stage: Stage, runtime: Runtime, first_step: int) -> Iterator[Callable[[], None]]:
    """Profiles a few steps, if the stage asks for that. Gives what to call after each step."""
    steps_left = stage.steps - first_step
    if not (stage.profile and runtime.group.is_main and steps_left):
        yield lambda: None
        return
    path = runtime.folder.path / f"{stage.name}-profile.json"

    def write(profiler: torch.profiler.profile) -> None:
        profiler.export_chrome_trace(str(path))
        log.info("Wrote the profile %s", path)

    warmup = max(0, min(_PROFILER_WARMUP_STEPS, steps_left - _PROFILED_STEPS))
    schedule = torch.profiler.schedule(wait=0, warmup=warmup, active=_PROFILED_STEPS, repeat=1)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=write) as profiler:
        yield profiler.step
