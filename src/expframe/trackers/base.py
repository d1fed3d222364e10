"""What the trackers share: a run's steps and statuses, and errors that never end a training."""

import logging
import re
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from expframe import Callback, Context

log = logging.getLogger(__name__)

_LONGEST_CALL_SECONDS = 60.0
_PAUSE_FACTOR = 20  # so calls that fail take at most a twentieth of a run's time
_URL_CREDENTIALS = re.compile(r"(?<=://)\S*@|\?\S+")


class Tracker(Callback, ABC):
    _has_warned = False
    _paused_until = 0.0

    @abstractmethod
    def open(self, context: Context) -> None:
        """Creates or resumes the tracker's run, unless it is open already."""

    @abstractmethod
    def send(self, step: int, scalars: Mapping[str, float]) -> None:
        """`step` counts through all stages."""

    @abstractmethod
    def finish(self, result: Mapping[str, Any]) -> None:
        """Marks the open run as complete."""

    @abstractmethod
    def abort(self, result: Mapping[str, Any]) -> None:
        """Marks the run as failed or interrupted, if the tracker has it. It need not be open."""

    def on_start(self, context: Context) -> None:
        if time.monotonic() >= self._paused_until:
            with self._guard(context):
                self.open(context)

    def on_log(self, context: Context, scalars: Mapping[str, float]) -> None:
        if context.step == 0 and context.earlier_steps:
            # The stage before ended on this step, with figures of the same names.
            scalars = {f"{context.stage}/{name}": value for name, value in scalars.items()}
        if time.monotonic() >= self._paused_until:
            with self._guard(context):
                self.open(context)
                self.send(context.earlier_steps + context.step, scalars)

    def on_end(self, context: Context, result: Mapping[str, Any]) -> None:
        with self._guard(context):
            self.open(context)
            self.finish(result)

    def on_abort(self, result: Mapping[str, Any]) -> None:
        with self._guard():
            self.abort(result)

    @contextmanager
    def _guard(self, context: Context | None = None) -> Iterator[None]:
        """Turns an error or a long wait into a warning and a pause."""
        started, seconds = time.monotonic(), _LONGEST_CALL_SECONDS
        if context and (timeout := context.config["launch"]["timeout"]):
            seconds = min(seconds, timeout / 5)  # two trackers may each wait twice between steps
        try:
            with _time_limit(seconds):
                yield
        except (Exception, _Timeout) as error:
            now = time.monotonic()
            self._paused_until = now + _PAUSE_FACTOR * (now - started)
            if not self._has_warned:
                self._has_warned = True
                log.warning(
                    "%s failed, so its copy of this run may be incomplete: %s",
                    type(self).__name__,
                    _URL_CREDENTIALS.sub("", str(error) or repr(error)),
                )


class _Timeout(BaseException):
    """Not an Exception, which the clients would catch and retry."""


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """By an alarm. An abandoned thread would go on drawing the training's random numbers."""

    def expire(*_: object) -> None:
        raise _Timeout(f"no answer within {seconds:g} s")

    handler = signal.signal(signal.SIGALRM, expire)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds, 1.0)  # repeats, in case a clean-up waits
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
