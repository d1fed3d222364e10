"""What differs between operating systems. Each Linux-only call is here, with what stands in for it
elsewhere."""

import ctypes
import os
import platform
import resource
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from expframe.errors import InputError

_PR_SET_PDEATHSIG = 1
_SYS_TGKILL = {"x86_64": 234, "aarch64": 131}  # glibc before 2.30 has no function for it
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CGROUPS, _CPUINFO = Path("/sys/fs/cgroup"), Path("/proc/cpuinfo")
_QUOTA_AND_PERIOD = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # v2, v1


def _is_linux() -> bool:
    return platform.system() == "Linux"


def can_fork() -> bool:
    """On macOS the system's libraries start threads, and may crash a forked child."""
    return _is_linux() and hasattr(os, "fork")


def require_fork(user: str, remedy: str) -> None:
    if not can_fork():
        raise InputError(f"{user} needs forked processes, which are safe only on Linux. {remedy}")


def die_with_parent(parent: int, by: signal.Signals = signal.SIGKILL) -> None:
    """Have the kernel signal this process when its parent ends, even by SIGKILL."""
    if _is_linux():
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, by)
    if os.getppid() != parent:  # it ended before the request was made
        os._exit(1)


def end_forks_with_this_process() -> None:
    """Loader workers and whatever a user's code forks inherit the folder's lock, so they must not
    outlive this process."""
    forker = [os.getpid()]
    if can_fork():
        os.register_at_fork(
            before=lambda: forker.__setitem__(0, os.getpid()),
            after_in_child=lambda: die_with_parent(forker[0]),
        )


def is_child_suspended(pid: int) -> bool:
    return os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None


def signal_main_thread(pid: int, signal_number: int) -> None:
    """`os.kill` leaves the choice of thread to the kernel. In a suspended process that is the first
    to wake, while the main thread runs on."""
    if tgkill := _SYS_TGKILL.get(platform.machine()):
        ctypes.CDLL(None).syscall(tgkill, pid, pid, signal_number)
    else:
        os.kill(pid, signal_number)


def tune_malloc(*, keep_freed_memory: bool = True) -> None:
    """glibc hands a step's activations back to the kernel, and faults them in again page by page
    for the next step. Keeping them is faster; not keeping them lowers the peak."""
    if _is_linux() and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25 if keep_freed_memory else 2**18)  # glibc's most
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30 if keep_freed_memory else 2**24)


def peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def usable_cores(cgroups: Path = _CGROUPS) -> int:
    """The cores that this process may run on, within a container's quota."""
    if not _is_linux():
        return os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0))
    for names in _QUOTA_AND_PERIOD:
        with suppress(OSError, ValueError):  # another version, or a quota of "max"
            quota, period = (int(n) for name in names for n in (cgroups / name).read_text().split())
            if quota > 0:
                return max(1, min(cores, quota // period))
    return cores


def processor_name() -> str:
    return _cpuinfo("model name") or platform.machine()


def processor_flags() -> set[str]:
    return set(_cpuinfo("flags", "Features").split())


def _cpuinfo(*fields: str) -> str:
    lines = _CPUINFO.read_text().splitlines() if _CPUINFO.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(fields)), "")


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
