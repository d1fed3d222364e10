"""Signals, as a supervising process hears them."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from expframe.utils.system import STOP_SIGNALS


@dataclass
class StopRequest:
    signal_number: int = 0
    """The first signal heard; 0 if none."""
    interrupts: int = 0

    @property
    def is_urgent(self) -> bool:
        """Only Ctrl-C counts twice: wrappers and schedulers often deliver SIGTERM twice."""
        return self.interrupts > 1

    def hear(self, signal_number: int, frame: object) -> None:
        self.signal_number = self.signal_number or signal_number
        self.interrupts += signal_number == signal.SIGINT


@contextmanager
def listening_for_stop() -> Iterator[StopRequest]:
    request = StopRequest()
    previous = {number: signal.signal(number, request.hear) for number in STOP_SIGNALS}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
