"""Memory shared by a rank and its supervisor: signs of life one way, a stop request the other."""

import mmap
import time
from collections.abc import Iterator
from contextlib import contextmanager

_BEATS, _WAITING, _TRAINING, _STOP_SIGNAL = range(4)


class Heartbeat:
    """Made before the fork. Needs no torch and no locks: each cell has one meaning."""

    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, 4 * 8)).cast("q")
        self.seconds_waited = 0.0
        """By this process, for other ranks."""

    def beat(self) -> None:
        self._cells[_BEATS] += 1

    @contextmanager
    def waiting_for_others(self) -> Iterator[None]:
        """When a run stalls, the ranks that are in here are not to blame."""
        self._cells[_WAITING] = 1
        started = time.perf_counter()
        yield
        self.seconds_waited += time.perf_counter() - started
        self._cells[_WAITING] = 0
        self.beat()

    def start_training(self) -> None:
        """From here on the rank answers a stop request itself, by saving."""
        self._cells[_TRAINING] = 1

    def request_stop(self, signal_number: int) -> None:
        self._cells[_STOP_SIGNAL] = self.stop_signal or signal_number

    @property
    def beats(self) -> int:
        return self._cells[_BEATS]

    @property
    def is_waiting(self) -> bool:
        return bool(self._cells[_WAITING])

    @property
    def is_training(self) -> bool:
        return bool(self._cells[_TRAINING])

    @property
    def stop_signal(self) -> int:
        """0 while no stop is requested."""
        return self._cells[_STOP_SIGNAL]
