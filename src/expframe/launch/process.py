"""A forked process that reports how it ended.

Forking spares each rank and job the seconds that importing torch takes. It is safe because the
parent imports torch and never computes with it, so no OpenMP pool or CUDA context exists yet.
"""

import gc
import importlib
import logging
import mmap
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from expframe.errors import ExpframeError, RunFailed
from expframe.launch.failures import as_failure
from expframe.runs.provenance import installed_packages
from expframe.utils.system import collector_paused, die_with_parent, usable_cores

log = logging.getLogger(__name__)

_REPORT_BYTES = 2**20


@collector_paused()
def preload(processes: int = 1, split_model: bool = False) -> None:
    """Does once what each of so many processes would otherwise do for itself."""
    importlib.import_module("expframe.launch.worker")
    if split_model:
        importlib.import_module("expframe.engine.layouts.pipelined")
    if processes > usable_cores():  # fewer can import side by side, and only what they need
        importlib.import_module("timm")
        installed_packages()


class Child:
    def __init__(self, name: str, work: Callable[[], object]) -> None:
        self.name = name
        self.exit_code: int | None = None
        """Negative if a signal killed it."""
        self._report = mmap.mmap(-1, _REPORT_BYTES)  # in memory, since the disk may be the fault
        _flush()
        parent = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            code = 1
            try:
                die_with_parent(parent)
                gc.freeze()  # so that collecting skips what was inherited
                code = self._run(work)
                gc.collect()  # closes, and so flushes, files that a user's code left open
                _flush()
            finally:
                os._exit(code)  # never back into the parent's stack or exit handlers

    def has_ended(self) -> bool:
        if self.exit_code is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.exit_code = os.waitstatus_to_exitcode(status)
        return self.exit_code is not None

    def is_suspended(self) -> bool:
        flags = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
        return not self.has_ended() and os.waitid(os.P_PID, self.pid, flags) is not None

    def send(self, signal_number: int) -> None:
        if not self.has_ended():
            os.kill(self.pid, signal_number)

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self.wait()

    def wait(self) -> None:
        if not self.has_ended():
            self.exit_code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def failure(self) -> tuple[float, ExpframeError] | None:
        """When and why it failed. A death without a report sorts before any error it caused."""
        if not self.exit_code:
            return None
        if self._report[0]:
            report: tuple[float, ExpframeError] = pickle.loads(self._report)
            return report
        if self.exit_code > 0:
            return 0.0, RunFailed(f"{self.name} exited with status {self.exit_code}.")
        cause = signal.Signals(-self.exit_code)
        hint = (
            " If nobody sent it, memory ran out: lower train.batch_size or train.workers."
            if cause == signal.SIGKILL
            else ""
        )
        return 0.0, RunFailed(f"{self.name} (pid {self.pid}) was killed by {cause.name}.{hint}")

    def _run(self, work: Callable[[], object]) -> int:
        try:
            work()
        except BaseException as error:
            happened = time.monotonic()
            failure = as_failure(error, self.name)
            self._report.write(pickle.dumps((happened, failure)))
            if error.__cause__ is not None or failure is not error:
                log.debug("%s stopped here:", self.name, exc_info=error)
            return failure.exit_status
        return 0


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
