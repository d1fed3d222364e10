"""Unpacked copies of shards, in a folder that a machine's ranks, workers and runs share."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from expframe.data.shards.formats import Format
from expframe.data.shards.store import Retries, Shard, download
from expframe.errors import ExpframeError, InputError, is_disk_full
from expframe.utils.files import cache_folder
from expframe.utils.locations import is_remote

FOLDER_VARIABLE = "EXPFRAME_SHARD_CACHE"
COPY_VERSION = 1
"""Raise it when the layout of a copy, or what an index says, changes."""
_ENTRIES = "[0-9a-f]" * 16 + ".*.shard*"


class Pin:
    """An open file that nobody evicts. The kernel lets go of it when its process is killed."""

    def __init__(self, path: Path, mode: str = "rb", lock: int = fcntl.LOCK_SH) -> None:
        self.file = cast(BinaryIO, path.open(mode))
        try:
            fcntl.flock(self.file, lock)
        except OSError:
            self.file.close()
            raise

    def __enter__(self) -> "Pin":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        if not self.file.closed:
            fcntl.flock(self.file, fcntl.LOCK_UN)  # a forked worker may have it open too
            self.file.close()


@dataclass(frozen=True)
class ShardCache:
    """To make room it removes the copies that were used longest ago, but none that is pinned."""

    budget: float = 20e9
    retries: Retries = field(default_factory=Retries)

    @property
    def folder(self) -> Path:
        return Path(os.environ.get(FOLDER_VARIABLE) or cache_folder()).expanduser() / "shards"

    def fetch(
        self, shard: Shard, kind: Format, is_needed: bool, until: threading.Event | None = None
    ) -> Pin | None:
        """None if there is no room. A shard that is needed now goes over the budget instead."""
        attempt = partial(self._fetch_once, shard, kind, is_needed)
        return self._find(shard) or self.retries.run(f"the shard {shard}", attempt, until)

    @contextmanager
    def opened(self, shard: Shard, kind: Format) -> Iterator[BinaryIO]:
        if is_read_in_place(shard, kind):
            with Path(shard.url).open("rb") as file:
                yield file
        else:
            pin = self.fetch(shard, kind, is_needed=True)
            assert pin is not None
            with pin:
                yield pin.file

    def discard(self, shard: Shard) -> None:
        self._path(shard).unlink(missing_ok=True)

    def _path(self, shard: Shard) -> Path:
        return self.folder / f"{shard.key}.{COPY_VERSION}.shard"

    def _find(self, shard: Shard) -> Pin | None:
        try:
            pin = Pin(self._path(shard))
        except FileNotFoundError:
            return None
        os.utime(pin.file.fileno())
        return pin

    def _lock(self, name: str) -> Pin:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        (locks := self.folder / "locks").mkdir(exist_ok=True)
        return Pin(locks / name, "ab", fcntl.LOCK_EX)

    def _fetch_once(self, shard: Shard, kind: Format, is_needed: bool) -> Pin | None:
        # One fetches, and the others wait.
        with self._lock(shard.key[:2]), ExitStack() as unfinished:
            if found := self._find(shard):
                return found
            # Until the copy is whole, a file's name tells how much room it will take.
            copy = self.folder / f"{shard.key}.{shard.copy_size}.shard-part"
            packed = self.folder / f"{shard.key}.{shard.size}.shard-packed"
            has_both = is_remote(shard.url) and kind.needs_unpacking(shard.url)
            sizes = {copy: shard.copy_size} | ({packed: shard.size} if has_both else {})
            with self._lock("room"):
                if not (self._make_room(sum(sizes.values())) or is_needed):
                    return None
                for path in sizes:
                    unfinished.enter_context(Pin(path, "wb"))
                    unfinished.callback(path.unlink, missing_ok=True)
            if is_remote(shard.url):
                download(shard, packed if has_both else copy, self.retries.on_progress)
            if kind.needs_unpacking(shard.url):
                with copy.open("wb") as file, naming_damage(shard):
                    kind.unpack(shard.url, packed if has_both else Path(shard.url), file)
            with self._lock("room"):  # a count could miss the copy under both of its names
                return Pin(copy.replace(self._path(shard)))

    def _make_room(self, size: int) -> bool:
        entries = []
        for path in self.folder.glob(_ENTRIES):
            with suppress(FileNotFoundError):
                status, is_whole = path.stat(), path.suffix == ".shard"
                length = status.st_size if is_whole else int(path.name.split(".")[1])
                entries.append((is_whole, status.st_mtime_ns, length, path))
        free = self.budget - sum(length for _, _, length, _ in entries)
        for is_whole, _, length, path in sorted(entries):
            if is_whole and free >= size:
                break
            with suppress(BlockingIOError, FileNotFoundError):
                with Pin(path, "r+b", fcntl.LOCK_EX | fcntl.LOCK_NB):
                    path.unlink()
                free += length
        return free >= size


def is_read_in_place(shard: Shard, kind: Format) -> bool:
    return not (is_remote(shard.url) or kind.needs_unpacking(shard.url))


@contextmanager
def naming_damage(shard: Shard) -> Iterator[None]:
    try:
        yield
    except (ExpframeError, MemoryError):
        raise
    except Exception as error:  # a damaged file makes its reader raise nearly anything
        if is_disk_full(error):
            raise
        raise InputError(f"The shard {shard} is damaged ({error}). Replace it.") from None
