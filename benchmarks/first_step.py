"""A callback that marks the end of the first step with a file."""

from pathlib import Path

import expframe


class Mark(expframe.Callback):
    def on_step(self, context, losses) -> None:
        if context.step == 1:
            Path("first_step").touch()
