"""The hashes of files' bytes. Each file is read once, and then known by its size and times."""

import hashlib
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path

from expframe.utils.files import cache_folder

_SETTLING_NS = 2 * 10**9  # a file this new could change again within one tick of its disk's clock
_BLOCK_BYTES, _READERS = 2**16, 8

Progress = Callable[[], None]


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def file_digests(
    files: Iterable[Path | str], on_progress: Progress = lambda: None
) -> dict[str, str]:
    """By each file's path, as text. What is remembered lies in the cache, one list for a folder."""
    by_folder: dict[str, list[str]] = defaultdict(list)
    for file in dict.fromkeys(map(str, files)):
        by_folder[file.rpartition("/")[0]].append(file)
    found: dict[str, str] = {}
    with ThreadPoolExecutor(_READERS) as readers:  # a network disk answers many at once
        for folder, paths in by_folder.items():
            memory = cache_folder() / "digests" / f"{digest_of(str(Path(folder).absolute()))}.json"
            found.update(_digests_in_folder(paths, memory, readers, on_progress))
    return found


def _digests_in_folder(
    files: list[str], memory: Path, readers: ThreadPoolExecutor, on_progress: Progress
) -> Iterator[tuple[str, str]]:
    known, now, unknown = _recall(memory), time.time_ns(), []
    for file in files:
        try:
            status = os.stat(file)  # noqa: PTH116, since making a Path takes longer than this
        except OSError:
            yield file, _unreadable(file)
            continue
        # Tools that keep the modification time, as `cp -p` does, cannot keep that of the inode.
        name, stamp = (
            file.rpartition("/")[2],
            f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}",
        )
        remembered_stamp, _, digest = known.get(name, "").rpartition(" ")
        if remembered_stamp == stamp:
            yield file, digest
        else:
            unknown.append((file, name, stamp, now - status.st_ctime_ns > _SETTLING_NS))
        on_progress()
    size = len(unknown) // _READERS + 1  # a task for each small file would cost more than its hash
    shares = [unknown[start : start + size] for start in range(0, len(unknown), size)]
    digests = readers.map(lambda share: [_hash_file(e[0], on_progress) for e in share], shares)
    for (file, name, stamp, has_settled), digest in zip(unknown, chain(*digests), strict=True):
        if has_settled and digest != _unreadable(file):
            known[name] = f"{stamp} {digest}"
        yield file, digest
    if unknown:
        _remember(memory, known)


def _hash_file(file: str, on_progress: Progress) -> str:
    digest = hashlib.sha256()
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123, as for `os.stat` above
            while block := stream.read(_BLOCK_BYTES):
                digest.update(block)
                on_progress()
    except OSError:
        return _unreadable(file)
    return digest.hexdigest()[:16]


def _unreadable(file: str) -> str:
    """A data set reports such a file itself, when it reads the sample."""
    return digest_of("unreadable", Path(file).name)


def _recall(memory: Path) -> dict[str, str]:
    try:
        return {str(name): str(entry) for name, entry in json.loads(memory.read_bytes()).items()}
    except (AttributeError, OSError, ValueError):
        return {}


def _remember(memory: Path, known: dict[str, str]) -> None:
    """Ranks and jobs may write at once, and a home may be read-only."""
    with suppress(OSError):
        memory.parent.mkdir(parents=True, exist_ok=True)
        (partial := memory.with_suffix(f".{os.getpid()}")).write_text(json.dumps(known))
        partial.replace(memory)
