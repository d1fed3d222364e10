"""`train.profile`: a trace of a few steps, for Perfetto or chrome://tracing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from expframe.engine.runtime import Run

log = logging.getLogger(__name__)

_SKIPPED_STEPS, _TRACED_STEPS = 3, 5


@contextmanager
def profiling(run: Run, stage: str, steps_left: int) -> Iterator[Callable[[], None]]:
    """Gives what to call after each step."""
    if not (run.config.train.profile and run.ranks.is_main and steps_left):
        yield lambda: None
        return
    path = run.folder.path / f"{stage}-profile.json"

    def write(profiler: torch.profiler.profile) -> None:
        profiler.export_chrome_trace(str(path))
        log.info("Wrote the trace %s", path)

    warmup = max(0, min(_SKIPPED_STEPS, steps_left - _TRACED_STEPS))
    schedule = torch.profiler.schedule(wait=0, warmup=warmup, active=_TRACED_STEPS, repeat=1)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=write) as profiler:
        yield profiler.step
