"""Messages and progress, on the terminal and in run.log."""

import logging
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from expframe.redaction import redact
from expframe.utils.terminal import printable

log = logging.getLogger("expframe")

_ERASE_LINE = "\r\x1b[K"


class _TerminalFormatter(logging.Formatter):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def format(self, record: logging.LogRecord) -> str:
        erase = _ERASE_LINE if sys.stderr.isatty() else ""  # a progress line may be showing
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return f"{erase}{self._prefix}{level}{printable(redact(record.getMessage()))}"


class _FileFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(redact(super().format(record)))


def log_to_terminal(level: int = logging.INFO, prefix: str = "") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_TerminalFormatter(prefix))
    handler.setLevel(level)
    log.handlers = [handler]
    log.setLevel(logging.DEBUG)
    log.propagate = False
    logging.raiseExceptions = False  # a full disk is reported once, not by every message


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """The file also gets debug messages, such as the traceback behind a short error."""
    handler = logging.StreamHandler(path.open("a", encoding="utf-8", errors="backslashreplace"))
    handler.setFormatter(_FileFormatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def show(*lines: object) -> None:
    """Prints a command's results."""
    print(*(printable(str(line)) for line in lines), sep="\n", flush=True)


def format_metrics(values: Mapping[str, float | None]) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in values.items() if value is not None)


class ProgressLine:
    """One line that redraws itself on a terminal; elsewhere, a message every half minute."""

    def __init__(self, step: int, total_steps: int, visible: bool) -> None:
        self._first_step, self._total_steps, self._visible = step, total_steps, visible
        self._started = self._last_shown = time.monotonic()
        self._is_terminal = sys.stderr.isatty()

    def time_left(self, step: int) -> str:
        per_step = (time.monotonic() - self._started) / max(1, step - self._first_step)
        return f"{timedelta(seconds=round(per_step * (self._total_steps - step)))} left"

    def show(self, step: int, loss: float) -> None:
        interval = 0.2 if self._is_terminal else 30
        if not self._visible or time.monotonic() - self._last_shown < interval:
            return
        self._last_shown = time.monotonic()
        line = f"step {step}/{self._total_steps}  loss {loss:.4f}  {self.time_left(step)}"
        if self._is_terminal:
            bar = "#" * (20 * step // self._total_steps)
            print(f"{_ERASE_LINE}[{bar:<20}] {line}", end="", file=sys.stderr, flush=True)
        else:
            log.info(line)
