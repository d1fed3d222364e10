"""What a sweep shows while it runs: a live table on a terminal, and a line an event elsewhere."""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import IO, Self

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table

from expframe.errors import ExpframeError
from expframe.runs.console import format_metrics, log, log_to_terminal
from expframe.runs.folder import RunFolder
from expframe.sweeps.manifest import SweepJob

_REFRESH_SECONDS = 0.25
_ORDER = ["running", "failed", "queued", "waiting", "done"]


class LiveTable:
    def __init__(self, jobs: Mapping[int, SweepJob], folder: Path) -> None:
        self.errors: dict[int, ExpframeError | None] = {}
        """Of the jobs that have ended."""
        self._jobs, self._folder = jobs, folder
        self._states = dict.fromkeys(jobs, "waiting")
        self._began: dict[int, float] = {}
        self._seconds: dict[int, float] = {}
        self._outputs: dict[int, tuple[IO[bytes], int]] = {}
        """What a job prints, with how much of it has been shown above the table."""
        self._refreshed = 0.0
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._live = None
        if sys.stderr.isatty() and not self._console.is_dumb_terminal:
            self._live = Live(  # without a thread of its own, which would not survive a fork
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            for number in list(self._outputs):
                self._relay(number)
            self._live.stop()

    def queued(self, number: int, told: str) -> None:
        self._states[number] = "queued"
        self._say(logging.INFO, f"Job {number}: {told}")

    def started(self, number: int) -> None:
        if self._states[number] == "running":
            return
        self._states[number], self._began[number] = "running", time.monotonic()
        if self._live:
            self._outputs[number] = tempfile.TemporaryFile("a+b"), 0  # noqa: SIM115
        else:
            log.info("Job %d: %s", number, " ".join(self._jobs[number].overrides))

    def enter_job(self, number: int, has_neighbours: bool) -> None:
        """In the job's own process. Its run.log gets everything either way."""
        if self._live:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(self._outputs[number][0].fileno(), stream.fileno())
            log_to_terminal(logging.WARNING)
        elif has_neighbours:
            log_to_terminal(prefix=f"[{number}] ")

    def ended(self, number: int, error: ExpframeError | None) -> None:
        self.errors[number], self._states[number] = error, "failed" if error else "done"
        self._seconds[number] = time.monotonic() - self._began.get(number, time.monotonic())
        if number in self._outputs:
            self._relay(number)
            self._outputs.pop(number)[0].close()
        if error:
            self._say(logging.ERROR, f"Job {number} failed: {error}")

    def refresh(self) -> None:
        if self._live and time.monotonic() - self._refreshed > _REFRESH_SECONDS:
            self._refreshed = time.monotonic()
            for number in self._outputs:
                self._relay(number)
            self._live.update(self._table(), refresh=True)

    def _say(self, level: int, message: str) -> None:
        if self._live:
            self._console.print(message, style="red" if level > logging.INFO else None)
        else:
            log.log(level, "%s", message)

    def _relay(self, number: int) -> None:
        file, shown = self._outputs[number]
        new = os.pread(file.fileno(), 2**20, shown)
        whole = new[: new.rfind(b"\n") + 1]
        self._outputs[number] = file, shown + len(whole)
        for line in whole.decode(errors="replace").splitlines():
            self._console.print(f"[{number}] {line}")

    def _table(self) -> Table:
        states = list(self._states.values())
        counts = ", ".join(f"{states.count(state)} {state}" for state in _ORDER if state in states)
        table = Table(box=box.SIMPLE_HEAD, caption=counts, caption_justify="left")
        for column in ("job", "overrides", "status", "time", "latest"):
            table.add_column(column, no_wrap=column != "overrides")
        by_interest = sorted(self._jobs, key=lambda number: _ORDER.index(self._states[number]))
        for number in sorted(by_interest[: max(self._console.height - 8, 3)]):
            state, overrides = self._states[number], " ".join(self._jobs[number].overrides)
            since = time.monotonic() - self._began[number] if number in self._began else None
            seconds = self._seconds.get(number, since)
            clock = "" if seconds is None else str(timedelta(seconds=round(seconds)))
            latest = self._latest(number) if state in ("running", "done") else ""
            style = {"failed": "red", "running": "bold"}.get(state)
            table.add_row(str(number), overrides, state, clock, latest, style=style)
        return table

    def _latest(self, number: int) -> str:
        scalars = RunFolder(self._folder / str(number)).latest_scalars()
        step, skipped = scalars.get("step"), ("format", "stage", "step", "epoch")
        first = next(({k: v} for k, v in scalars.items() if k not in skipped), {})
        return "" if step is None else f"step {step}  {format_metrics(first)}"
