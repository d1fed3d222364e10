"""Listing and downloading shards through fsspec, with a bounded number of tries."""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from braceexpand import braceexpand
from fsspec.utils import glob_translate

from expframe.data.io.paths import list_files
from expframe.errors import InputError, StoreUnreachable
from expframe.redaction import without_credentials
from expframe.utils.digests import Progress, digest_of
from expframe.utils.helper_process import call_in_helper
from expframe.utils.locations import is_remote
from expframe.utils.transport import get_file, on_store

log = logging.getLogger(__name__)

T = TypeVar("T")

_LONGEST_PAUSE = 30  # seconds


@dataclass(frozen=True)
class Shard:
    url: str  # or a local path
    size: int
    checksum: str  # the store's, such as S3's ETag; on a disk, of the file's size and times
    copy_size: int  # in the cache, which for a compressed shard is known once it was read

    def __str__(self) -> str:
        return without_credentials(self.url)

    @property
    def key(self) -> str:
        return digest_of(str(self), self.size, self.checksum)

    def with_copy_size(self, size: int) -> "Shard":
        return replace(self, copy_size=size)


@dataclass(frozen=True)
class Retries:
    count: int = 8
    on_progress: Progress = lambda: None

    def run(self, what: str, attempt: Callable[[], T], until: threading.Event | None = None) -> T:
        """`attempt` raises `StoreUnreachable` where another try may help."""
        for number in range(self.count + 1):
            try:
                return attempt()
            except StoreUnreachable as error:
                cause, pause = error, min(2**number, _LONGEST_PAUSE)
            self.on_progress()
            if number < self.count:
                log.warning("Cannot read %s (%s). Trying again in %d s.", what, cause, pause)
                if (until or threading.Event()).wait(pause):
                    break
        raise StoreUnreachable(
            f"Cannot read {what} in {self.count + 1} tries ({cause}). Check the store and the "
            "network, or raise data.retries."
        )


def list_names(root: str) -> list[str]:
    """The files at any depth, by their paths below the root."""
    if not is_remote(root):
        return [str(file.relative_to(root)) for file in list_files(Path(root))]
    return on_store(root, lambda fs, top: sorted(_walk(fs, top.rstrip("/"), "")))


def _walk(fs: Any, top: str, below: str) -> Iterator[str]:
    """fsspec's own walk would pass over a folder that it fails to list."""
    fs.invalidate_cache(folder := f"{top}/{below}")
    for entry in fs.ls(folder, detail=True):
        name = entry["name"].removeprefix(folder).strip("/")
        if name and entry["name"].startswith(folder) and not name.startswith((".", "?")):
            is_folder = entry["type"] == "directory"
            yield from _walk(fs, top, f"{below}{name}/") if is_folder else [below + name]


def names_matching(root: str, pattern: str) -> list[str]:
    """Without wildcards nothing is listed, since a web server may not allow that."""
    try:
        patterns = list(braceexpand(pattern))
    except ValueError:
        raise InputError(f"The braces of the pattern {pattern} do not pair. Correct it.") from None
    if not any(wildcard in pattern for wildcard in "*?["):
        return patterns
    return list(filter(re.compile("|".join(map(glob_translate, patterns))).match, list_names(root)))


def look_up(url: str) -> Shard:
    size, checksum = on_store(url, lambda fs, path: (fs.size(path) or 0, fs.checksum(path)))
    return Shard(url, size, f"{checksum:x}", copy_size=size)


def download(shard: Shard, target: Path, on_progress: Progress) -> None:
    sizes = [0]

    def report_growth() -> None:
        if (size := target.stat().st_size) != sizes[0]:
            sizes[0] = size
            on_progress()

    try:
        call_in_helper(get_file, (shard.url, str(target)), report_growth)
    except ConnectionError as error:
        raise StoreUnreachable(str(error)) from None
    if shard.size not in (0, arrived := target.stat().st_size):
        raise StoreUnreachable(f"it has {arrived} bytes, and was listed with {shard.size}")
