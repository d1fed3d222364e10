"""What must be known of a shard before training. It is read once, and then remembered."""

import hashlib
import json
import os
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from expframe.data.io.member import Member
from expframe.data.shards.cache import naming_damage
from expframe.data.shards.formats import Format
from expframe.data.shards.records import Record
from expframe.data.shards.store import Shard
from expframe.errors import InputError
from expframe.utils.digests import Progress
from expframe.utils.files import cache_folder


@dataclass(frozen=True)
class Summary:
    """What a task's reader says of one record."""

    image: Member
    classes: Sequence[str] = ()  # as they are written
    declared: Sequence[str] | None = None  # the names, if `classes` are numbers that have some
    dropped: Sequence[str] = ()  # a reason for each label that is left out


@dataclass
class Facts:
    digest: str = ""  # of the samples' bytes
    copy_size: int = 0
    written: list[str] = field(default_factory=list)
    declared: list[str] | None = None
    dropped: dict[str, int] = field(default_factory=dict)
    dropped_examples: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ShardIndex:
    facts: Facts
    spans: NDArray[np.int64]  # where each sample starts and stops in the copy
    checksums: NDArray[np.uint32]
    keys: NDArray[np.uint64]  # a hash of each image's bytes, as for an image that is a file
    first_classes: NDArray[np.int32]  # positions in `facts.written`, or -1


def build_index(
    key: str,
    shard: Shard,
    kind: Format,
    copy: BinaryIO,
    summarize: Callable[[Record], Summary],
    on_progress: Progress,
) -> ShardIndex:
    facts, written, dropped, digest = Facts(), dict[str, int](), Counter[str](), hashlib.sha256()
    names, spans, checksums, keys, first_classes = [], [], [], [], []
    with naming_damage(shard):
        for start, stop, record in kind.scan(str(shard), copy):
            summary, content = summarize(record), os.pread(copy.fileno(), stop - start, start)
            image_key = hashlib.sha256(summary.image.content).digest()[:8]
            digest.update(_without_packaging(record))
            numbers = [written.setdefault(name, len(written)) for name in summary.classes]
            facts.declared = facts.declared or (list(summary.declared or ()) or None)
            for reason in summary.dropped:
                dropped[reason] += 1
                facts.dropped_examples.setdefault(reason, str(record))
            names.append(record.name)
            spans.append((start, stop))
            checksums.append(zlib.crc32(content))
            keys.append(int.from_bytes(image_key))
            first_classes.append(numbers[0] if numbers else -1)
            on_progress()
    if not names:
        raise InputError(f"The shard {shard} holds no sample. Replace or remove it.")
    facts.digest, facts.copy_size = digest.hexdigest(), os.fstat(copy.fileno()).st_size
    facts.written, facts.dropped = list(written), dict(dropped)
    arrays: dict[str, NDArray[Any]] = {
        "spans": np.array(spans, np.int64),
        "checksums": np.array(checksums, np.uint32),
        "keys": np.array(keys, np.uint64),
        "first_classes": np.array(first_classes, np.int32),
    }
    _remember(key, arrays | {"names": np.frombuffer(json.dumps(names).encode(), np.uint8)}, facts)
    return ShardIndex(facts, **arrays)


def _without_packaging(record: Record) -> bytes:
    """Packing the same samples again changes a tar file's times and owners."""
    fields = sorted(record.fields.items())
    checked = [zlib.crc32(v.content) if isinstance(v, Member) else v for _, v in fields]
    return json.dumps([[name for name, _ in fields], checked]).encode()


def recall_index(key: str) -> ShardIndex | None:
    if (stored := _recall(key)) is None:
        return None
    facts = Facts(**json.loads(stored.pop("facts").tobytes()))
    del stored["names"]  # a million of them would take more memory than all the rest
    return ShardIndex(facts, **stored)


def recall_names(key: str) -> list[str] | None:
    stored = _recall(key)
    return None if stored is None else list(json.loads(stored["names"].tobytes()))


def _recall(key: str) -> dict[str, NDArray[Any]] | None:
    with suppress(OSError):
        stored = (cache_folder() / "shard-indexes" / key).read_bytes()
        if stored[4:] and zlib.crc32(stored[4:]) == int.from_bytes(stored[:4]):
            return safetensors.numpy.load(stored[4:])
    return None


def _remember(key: str, arrays: dict[str, NDArray[Any]], facts: Facts) -> None:
    """A reader of half of it finds a wrong checksum. A home may be read-only."""
    text = np.frombuffer(json.dumps(vars(facts)).encode(), np.uint8)
    content = safetensors.numpy.save(arrays | {"facts": text})
    with suppress(OSError):
        (folder := cache_folder() / "shard-indexes").mkdir(0o700, parents=True, exist_ok=True)
        (folder / key).write_bytes(zlib.crc32(content).to_bytes(4) + content)
