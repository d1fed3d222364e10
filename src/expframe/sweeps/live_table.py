"""What a sweep shows while it runs: a live table on a terminal, and a line an event elsewhere."""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import IO

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table

from expframe.errors import ExpframeError
from expframe.runs.console import format_metrics, log, log_to_terminal
from expframe.runs.folder import RunFolder

_REFRESH_SECONDS = 0.25
_STATES = ["running", "failed", "queued", "waiting", "done"]  # a short terminal shows the first


class LiveTable:
    def __init__(self, labels: Mapping[int, str], folder: Path) -> None:
        self._labels, self._folder = labels, folder
        self._states = dict.fromkeys(labels, "waiting")
        self._started_at: dict[int, float] = {}
        self._ended_at: dict[int, float] = {}
        self._outputs: dict[int, tuple[IO[bytes], int]] = {}  # with the count of bytes shown
        self._refreshed_at = 0.0
        self._console = console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._live = None
        if sys.stderr.isatty() and not console.is_dumb_terminal:
            self._live = Live(
                console=console,
                auto_refresh=False,  # its thread would not survive a fork
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()

    def close(self) -> None:
        if self._live:
            for number in self._outputs:
                self._print_output(number)
            self._live.stop()

    def mark_queued(self, number: int, message: str) -> None:
        self._states[number] = "queued"
        self._log(logging.INFO, f"Job {number}: {message}")

    def mark_running(self, number: int) -> None:
        if self._states[number] == "running":
            return
        self._states[number], self._started_at[number] = "running", time.monotonic()
        if self._live:
            self._outputs[number] = tempfile.TemporaryFile("a+b"), 0  # noqa: SIM115
        else:
            log.info("Job %d: %s", number, self._labels[number])

    def mark_ended(self, number: int, error: ExpframeError | None) -> None:
        self._states[number] = "failed" if error else "done"
        self._ended_at[number] = time.monotonic()
        if number in self._outputs:
            self._print_output(number)
            self._outputs.pop(number)[0].close()
        if error:
            self._log(logging.ERROR, f"Job {number} failed: {error}")

    def redirect_output(self, number: int, add_prefix: bool) -> None:
        """Called in the job's process. Its run.log gets everything either way."""
        if self._live:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(self._outputs[number][0].fileno(), stream.fileno())
            log_to_terminal(logging.WARNING)
        elif add_prefix:
            log_to_terminal(prefix=f"[{number}] ")

    def refresh(self) -> None:
        if self._live and time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
            self._refreshed_at = time.monotonic()
            for number in self._outputs:
                self._print_output(number)
            self._live.update(self._render(), refresh=True)

    def _log(self, level: int, message: str) -> None:
        if self._live:
            self._console.print(message, style="red" if level > logging.INFO else None)
        else:
            log.log(level, "%s", message)

    def _print_output(self, number: int) -> None:
        """Prints a job's new complete lines above the table."""
        file, offset = self._outputs[number]
        lines, newline, _ = os.pread(file.fileno(), 2**20, offset).rpartition(b"\n")
        self._outputs[number] = file, offset + len(lines + newline)
        for line in (lines + newline).decode(errors="replace").splitlines():
            self._console.print(f"[{number}] {line}")

    def _render(self) -> Table:
        states = list(self._states.values())
        counts = ", ".join(f"{states.count(state)} {state}" for state in _STATES if state in states)
        table = Table(box=box.SIMPLE_HEAD, caption=counts, caption_justify="left")
        for column in ("job", "overrides", "status", "time", "latest"):
            table.add_column(column, no_wrap=column != "overrides")
        by_priority = sorted(self._labels, key=lambda number: _STATES.index(self._states[number]))
        for number in sorted(by_priority[: max(self._console.height - 8, 3)]):
            state, end = self._states[number], self._ended_at.get(number, time.monotonic())
            start = self._started_at.get(number)
            elapsed = "" if start is None else str(timedelta(seconds=round(end - start)))
            latest = self._latest_metric(number) if state in ("running", "done") else ""
            style = {"failed": "red", "running": "bold"}.get(state)
            table.add_row(str(number), self._labels[number], state, elapsed, latest, style=style)
        return table

    def _latest_metric(self, number: int) -> str:
        scalars = RunFolder(self._folder / str(number)).latest_scalars()
        step, skipped = scalars.get("step"), ("format", "stage", "step", "epoch")
        first = next(({k: v} for k, v in scalars.items() if k not in skipped), {})
        return "" if step is None else f"step {step}  {format_metrics(first)}"
