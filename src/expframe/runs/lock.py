"""Locking a folder, so that only one command writes to it."""

import fcntl
import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from expframe.errors import InputError

_TIMEOUT_SECONDS = 3.0  # the ranks of a run that was just killed take a moment to go


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Forked children share the lock, and the kernel drops it when the last of them ends.
    `filelock` cannot do that: it closes the lock in a forked child."""
    with _reporting_os_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / ".lock").open("a")
    with file:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise InputError(
                        f"Another process is writing to {folder}. Wait for it, stop it, "
                        "or choose another folder."
                    ) from None
                time.sleep(0.05)
        yield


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
