"""Operating-system helpers: signals, child processes, cores and memory."""

import ctypes
import os
import platform
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from expframe.errors import InputError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def die_with_parent(parent: int, by: signal.Signals = signal.SIGKILL) -> None:
    """Have the kernel signal this process when its parent ends, even by SIGKILL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, by)
    if os.getppid() != parent:  # it ended before the request was made
        os._exit(1)


def end_forks_with_this_process() -> None:
    """Loader workers and whatever a user's code forks inherit the folder's lock, so they must not
    outlive this process."""
    forker = [os.getpid()]
    os.register_at_fork(
        before=lambda: forker.__setitem__(0, os.getpid()),
        after_in_child=lambda: die_with_parent(forker[0]),
    )


@contextmanager
def stop_signals_blocked() -> Iterator[None]:
    """A process forked in here gets no stop signal before it calls `ignore_stop_signals`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def ignore_stop_signals() -> None:
    """Terminals and schedulers signal every process, and a worker must outlast the final step."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def tune_malloc(*, keep_freed_memory: bool = True) -> None:
    """glibc hands a step's activations back to the kernel, and faults them in again page by page
    for the next step. Keeping them is faster; not keeping them lowers the peak."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25 if keep_freed_memory else 2**18)  # glibc's most
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30 if keep_freed_memory else 2**24)


def usable_cores() -> int:
    """The cores that this process may run on, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, int(quota) // int(period)))
    except (OSError, ValueError):  # no cgroup, or a quota of "max"
        return cores


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def restrict_visible_gpus(devices: Sequence[int] | None) -> None:
    """Must come before the first CUDA call, which reads the variable."""
    if devices is None:
        return
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        chosen = [str(n) if visible is None else visible.split(",")[n] for n in devices]
    except IndexError:
        raise InputError(
            f"cuda.devices counts within CUDA_VISIBLE_DEVICES={visible}, from 0. Lower it.",
            "cuda.devices",
        ) from None
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(chosen)
