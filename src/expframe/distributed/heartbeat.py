"""Memory shared by a rank and its supervisor: signs of life one way, a stop request the other."""

import ctypes
import mmap
import time
from collections.abc import Iterator
from contextlib import contextmanager

from expframe.errors import Interrupted


class Heartbeat(ctypes.Structure):
    _fields_ = (
        ("beats", ctypes.c_int64),  # grows while the rank makes progress
        ("is_waiting", ctypes.c_bool),  # for other ranks, so it is not to blame for a stall
        ("is_ready_to_save", ctypes.c_bool),  # from its first step on, it answers a stop itself
        ("stop_signal", ctypes.c_int),  # 0 while no stop is requested
        ("seconds_waited", ctypes.c_double),
    )

    @classmethod
    def shared_with_children(cls) -> "Heartbeat":
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))

    def beat(self) -> None:
        self.beats += 1

    def request_stop(self, signal_number: int) -> None:
        self.stop_signal: int = self.stop_signal or signal_number

    def raise_if_stopped(self) -> None:
        if self.stop_signal:
            raise Interrupted(self.stop_signal)

    @contextmanager
    def waiting_for_others(self) -> Iterator[None]:
        self.is_waiting, started = True, time.perf_counter()
        yield
        self.seconds_waited += time.perf_counter() - started
        self.is_waiting = False
        self.beat()
