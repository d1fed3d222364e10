"""Forked processes that report their errors, and the signals that stop them.

Forking spares each rank and job the seconds that importing torch takes. It is safe because the
parent imports torch and never computes with it, so no OpenMP pool or CUDA context exists yet.
"""

import ctypes
import gc
import mmap
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self, cast

from expframe.errors import ExpframeError, RunFailed
from expframe.launch.failures import exit_message, explain_error
from expframe.runs.console import log
from expframe.runs.provenance import installed_packages
from expframe.utils.garbage import import_for_good
from expframe.utils.signals import STOP_SIGNALS
from expframe.utils.system import can_fork, die_with_parent, is_child_suspended, require_fork

POLL_SECONDS = 0.02


def import_before_fork(preload_timm: bool = False, is_model_sharded: bool = False) -> None:
    """Imports once, before forking, what each child would import for itself."""
    import_for_good("expframe.launch.worker", "torchvision")
    if is_model_sharded:
        import_for_good("expframe.engine.layouts.pipelined")
    if preload_timm:
        import_for_good("timm")
        installed_packages()


class ChildProcess:
    def __init__(self, name: str, target: Callable[[], object]) -> None:
        require_fork("This command", "Here, train one job at a time, on one rank.")
        self.name = name
        self.exit_code: int | None = None  # negative if a signal killed it
        # The error travels through shared memory, since the disk may be what failed.
        self._pickled_error = mmap.mmap(-1, 2**20)
        self.raised_at = ctypes.c_double.from_buffer(mmap.mmap(-1, 8))  # 0 if it raised nothing
        self._has_returned = ctypes.c_bool.from_buffer(mmap.mmap(-1, 1))
        _flush_output()
        parent = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            code = 1
            try:
                die_with_parent(parent)
                gc.freeze()  # so that collecting skips what was inherited
                code = self._run(target)
                gc.collect()  # closes, and so flushes, files that a user's code left open
                _flush_output()
            finally:
                os._exit(code)  # never back into the parent's stack or exit handlers

    def is_alive(self) -> bool:
        self.wait(os.WNOHANG)
        return self.exit_code is None

    def is_suspended(self) -> bool:
        return self.is_alive() and is_child_suspended(self.pid)

    def send_signal(self, signal_number: int) -> None:
        if self.is_alive():
            os.kill(self.pid, signal_number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait()

    def wait(self, flags: int = 0) -> None:
        if self.exit_code is None:
            pid, status = os.waitpid(self.pid, flags)
            if pid:
                self.exit_code = os.waitstatus_to_exitcode(status)

    def error(self) -> ExpframeError | None:
        if self.exit_code is None or (self.exit_code == 0 and self._has_returned.value):
            return None
        if self._pickled_error[0]:
            return cast(ExpframeError, pickle.loads(self._pickled_error))
        if self.exit_code >= 0:
            return RunFailed(exit_message(self.name, self.exit_code))
        cause = signal.Signals(-self.exit_code)
        text = f"{self.name} (pid {self.pid}) was killed by {cause.name}."
        if cause == signal.SIGKILL:
            text += " If nobody sent it, memory ran out: lower train.batch_size or train.workers."
        return RunFailed(text)

    def _run(self, target: Callable[[], object]) -> int:
        try:
            target()
        except BaseException as error:
            self.raised_at.value = time.monotonic()
            explained = explain_error(error, self.name)
            self._pickled_error.write(pickle.dumps(explained))
            if error.__cause__ is not None or explained is not error:
                log.debug("%s stopped here:", self.name, exc_info=error)
            return explained.exit_status
        self._has_returned.value = True
        return 0


def call_apart(name: str, function: Callable[[], object]) -> None:
    """For a check that runs a user's code, which may compute. This process would then not be safe
    to fork, so a child calls it, wherever there are forks at all."""
    if not can_fork():
        function()
        return
    import_before_fork()
    (child := ChildProcess(name, function)).wait()
    if error := child.error():
        raise error


class StopSignals:
    """Inside its `with` block, SIGTERM, SIGUSR1 and Ctrl-C are only recorded, to be polled."""

    received = 0  # the number of the first signal that came, if any
    ctrl_c_count = 0  # other signals are not counted: schedulers often send SIGTERM twice

    def __enter__(self) -> Self:
        self._previous = {number: signal.signal(number, self._record) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _record(self, signal_number: int, frame: object) -> None:
        self.received = self.received or signal_number
        if signal_number == signal.SIGINT:
            self.ctrl_c_count += 1


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
