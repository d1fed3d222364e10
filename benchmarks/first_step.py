"""A callback that marks the end of the first step with a file."""

import os
import signal
from pathlib import Path

import expframe


class Mark(expframe.Callback):
    def on_step(self, context, losses) -> None:
        if context.step == 1:
            Path("first_step").touch()


class MarkAndStop(expframe.Callback):
    """Counts from each start, resumes too, and stops the run 200 steps later."""

    steps = 0

    def on_step(self, context, losses) -> None:
        self.steps += 1
        if self.steps == 1:
            Path("first_step").touch()
        if self.steps == 200:
            os.kill(os.getpid(), signal.SIGTERM)
