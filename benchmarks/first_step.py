"""A callback that marks the end of the first step with a file."""

import json
import os
import signal
from pathlib import Path

from timing import peak_megabytes

import expframe


class Mark(expframe.Callback):
    def on_step(self, context, losses) -> None:
        if context.step == 1:
            Path("first_step").touch()


class MarkAndStop(expframe.Callback):
    """Counts from each start, resumes too, and 200 steps later notes the memory and stops."""

    steps = 0

    def on_step(self, context, losses) -> None:
        self.steps += 1
        if self.steps == 1:
            Path("first_step").touch()
        if self.steps == 200:
            Path("figures.json").write_text(json.dumps({"rank": peak_megabytes()}))
            os.kill(os.getpid(), signal.SIGTERM)
