"""Showing how far a long pass over data has come."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

log = logging.getLogger(__name__)

T = TypeVar("T")

_SECONDS_BETWEEN_MESSAGES = 10


def counting(
    items: Iterable[T], total: int, unit: str, size: Callable[[T], int] = lambda _: 1
) -> Iterator[T]:
    """A bar on a terminal, and elsewhere a message now and then."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    is_terminal, done, shown = sys.stderr.isatty(), 0, time.monotonic()
    # It redraws from here and not from a thread, since the loop may fork.
    options = {"auto_refresh": False, "transient": True, "disable": not is_terminal}
    with Progress(*columns, console=Console(stderr=True), **options) as bar:  # type: ignore[arg-type]
        task = bar.add_task(unit, total=total)
        for item in items:
            done += size(item)
            bar.update(task, completed=done, refresh=True)
            if not is_terminal and time.monotonic() - shown > _SECONDS_BETWEEN_MESSAGES:
                log.info("Read %s of %s %s", f"{done:,}", f"{total:,}", unit)
                shown = time.monotonic()
            yield item
