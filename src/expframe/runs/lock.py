"""Locking a folder, so that only one command writes to it."""

import errno
import fcntl
import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from expframe.errors import InputError
from expframe.runs.console import log

_TIMEOUT_SECONDS = 3.0  # the ranks of a run that was just killed take a moment to go
LEASE_SECONDS = 30.0


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Forked children share the lock, and the kernel drops it when the last of them ends.
    `filelock` cannot do that: it closes the lock in a forked child."""
    with _reporting_os_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / ".lock").open("a")
    with file, nullcontext() if _flock(file, folder) else _leased(folder):
        yield


def is_held(folder: Path) -> bool:
    """Whether a process is writing to the folder. It changes nothing there."""
    with suppress(FileNotFoundError):
        return time.time() - (folder / ".lease").stat().st_mtime < LEASE_SECONDS
    try:
        with (folder / ".lock").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _flock(file: IO[str], folder: Path) -> bool:
    """False if the disk has no such locks, as Lustre and NFS are often mounted."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            time.sleep(0.05)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            return False
    raise _taken(folder)


@contextmanager
def _leased(folder: Path) -> Iterator[None]:
    """A file that its holder keeps renewing. Whoever sees it long unchanged takes over."""
    from filelock import SoftFileLease, Timeout

    def give_way(_: object) -> None:  # after Ctrl-Z, say; one more checkpoint would do harm
        log.error("Another process has taken over %s, so this one ends.", folder)
        os._exit(1)

    lease = SoftFileLease(folder / ".lease", lease_duration=LEASE_SECONDS, on_compromise=give_way)
    try:
        lease.acquire(timeout=LEASE_SECONDS + _TIMEOUT_SECONDS)
    except Timeout:
        raise _taken(folder) from None
    try:
        yield
    finally:
        lease.release()


def _taken(folder: Path) -> InputError:
    return InputError(
        f"Another process is writing to {folder}. Wait for it, stop it, or choose another folder."
    )


def claim_new_folder(path: Path) -> Path:
    """Create `path`, or `path-2`, `path-3`... if runs started in the same second have taken it."""
    candidate, numbers = path, itertools.count(2)
    with _reporting_os_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            with suppress(FileExistsError):
                candidate.mkdir()
                return candidate
            candidate = path.with_name(f"{path.name}-{next(numbers)}")


@contextmanager
def _reporting_os_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. "
            "Choose another folder with hydra.run.dir or hydra.sweep.dir."
        ) from None
