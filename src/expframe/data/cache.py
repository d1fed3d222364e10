"""Arrays that are slow to compute, in a folder that all ranks, workers and runs share."""

import hashlib
import logging
import os
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.numpy
from numpy.typing import NDArray

from expframe.utils.files import cache_folder

log = logging.getLogger(__name__)

Arrays = dict[str, NDArray]  # type: ignore[type-arg]


class Cache:
    """To make room, it removes what has not been used since it was opened, oldest first. Then it
    stays as it is: when each epoch reads everything, evicting one for another gains nothing."""

    def __init__(self) -> None:
        self.open(Path(), budget=0)

    def open(self, folder: Path, budget: float) -> None:
        self._folder, self._budget, self._opened = folder, budget, time.time() - 1
        self._allowance, self._is_full = 0.0, False  # bytes to write before the next count

    def open_shared(self, megabytes: float) -> None:
        self.open(cache_folder() / "arrays", budget=megabytes * 1e6)

    def get(self, key: object, compute: Callable[[], Arrays]) -> Arrays:
        """The `repr` of `key` must name all that the arrays depend on. They are only to be read."""
        if (arrays := self.find(key)) is None:
            self.put(key, arrays := compute())
        return arrays

    def find(self, key: object) -> Arrays | None:
        if not self._budget:
            return None
        path, seed = self._place_of(key)
        with suppress(OSError), path.open("rb", buffering=0) as file:
            checksum, content = int.from_bytes(file.read(4)), file.read()
            if content and zlib.crc32(content, seed) == checksum:  # or else it is made again
                os.utime(path)
                return safetensors.numpy.load(content)
        return None

    def put(self, key: object, arrays: Arrays) -> None:
        if self._budget and not self._is_full:
            path, seed = self._place_of(key)
            content = safetensors.numpy.save({k: a.copy(order="C") for k, a in arrays.items()})
            self._store(path, zlib.crc32(content, seed).to_bytes(4) + content)

    def _place_of(self, key: object) -> tuple[Path, int]:
        """Also the seed of its checksum."""
        name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        return self._folder / name[:2] / name, int(name[:8], 16)

    def _store(self, path: Path, content: bytes) -> None:
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)  # the images may be private
            if len(content) > self._allowance and not self._make_room(len(content)):
                return
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)  # a reader of half of it finds a wrong checksum
            self._allowance -= len(content)
        except OSError as error:
            log.warning("Nothing more is cached in %s: %s.", self._folder, error.strerror)
            self._is_full = True

    def _make_room(self, size: int) -> bool:
        if size > self._budget / 10:
            return False
        entries = []
        for path in self._folder.glob("??/" + "[0-9a-f]" * 32):
            with suppress(FileNotFoundError):  # another process is making room too
                entries.append(((stat := path.stat()).st_mtime, stat.st_size, path))
        free = self._budget - sum(length for _, length, _ in entries)
        for used_at, length, path in sorted(entries):
            if free < self._budget / 5 and used_at < self._opened:
                path.unlink(missing_ok=True)
                free += length
        # Other processes write too, so each takes only a part of the room before it counts again.
        self._is_full, self._allowance = free < max(size, self._budget / 20), max(size, free / 16)
        return not self._is_full


cache = Cache()
"""It keeps nothing until a rank opens it."""
