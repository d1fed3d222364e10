"""Where a stage's time goes."""

import time

from expframe.distributed.heartbeat import Pulse


class Stopwatch:
    def __init__(self, seconds: dict[str, float], pulse: Pulse) -> None:
        self._seconds, self._pulse = seconds, pulse
        self._time, self._waited = time.perf_counter(), pulse.seconds_waited

    def lap(self, activity: str) -> float:
        """Books and returns the time since the last lap. Waiting for other ranks is kept apart."""
        now, waited = time.perf_counter(), self._pulse.seconds_waited
        whole, communication = now - self._time, waited - self._waited
        self._time, self._waited = now, waited
        for name, part in ((activity, whole - communication), ("communication", communication)):
            self._seconds[name] = self._seconds.get(name, 0.0) + part
        return whole
