"""Listing and downloading shards through fsspec, with a bounded number of tries."""

import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import fsspec
from braceexpand import braceexpand

from expframe.data.io.paths import list_files
from expframe.errors import ExpframeError, InputError, StoreUnreachable, is_disk_full
from expframe.redaction import without_credentials
from expframe.utils.digests import Progress, digest_of
from expframe.utils.locations import is_remote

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
    return _on_store(root, lambda fs, top: sorted(_walk(fs, top.rstrip("/"), "")))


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
    patterns = list(braceexpand(pattern))
    if not any(wildcard in pattern for wildcard in "*?["):
        return patterns
    names = list_names(root)
    return [n for n in names if any(PurePosixPath("/", n).match(f"/{p}") for p in patterns)]


def look_up(url: str) -> Shard:
    size, checksum = _on_store(url, lambda fs, path: (fs.size(path) or 0, fs.checksum(path)))
    return Shard(url, size, f"{checksum:x}", copy_size=size)


def download(shard: Shard, target: Path, on_progress: Progress) -> None:
    callback = fsspec.Callback(hooks={"progress": lambda *_, **__: on_progress()})
    _on_store(shard.url, lambda fs, path: fs.get_file(path, str(target), callback=callback))
    if shard.size not in (0, arrived := target.stat().st_size):
        raise StoreUnreachable(f"it has {arrived} bytes, and was listed with {shard.size}")


def _on_store(url: str, call: Callable[[Any, str], T]) -> T:
    """A forked process must not use its parent's connections, so none is kept here."""
    shown = without_credentials(url)
    try:
        fs, path = fsspec.url_to_fs(url) if is_remote(url) else (fsspec.filesystem("file"), url)
    except (ImportError, ValueError) as error:
        raise InputError(f"fsspec cannot open {shown}: {error}", "dataset.root") from None
    try:
        return call(fs, path)
    except Exception as error:  # each transport has its own classes
        raise _explained(error, shown) from None


def _explained(error: Exception, url: str) -> Exception:
    if isinstance(error, ExpframeError) or is_disk_full(error):
        return error
    if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
        return InputError(f"You may not read {url} ({error}). Check the store's credentials.")
    # Over HTTP, fsspec reports any failure as a missing file, and keeps the true one as its cause.
    cause = error.__cause__ if url.startswith("http") and error.__cause__ else error
    if isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) == 404:
        return InputError(f"There is no {url}. Check dataset.root.", "dataset.root")
    return StoreUnreachable(f"{type(cause).__name__}: {cause}")
