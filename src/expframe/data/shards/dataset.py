"""A split that is stored as shards, read by index like any other data set."""

import logging
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from expframe.data.io.accounting import FileDataset
from expframe.data.shards import store
from expframe.data.shards.cache import COPY_VERSION, ShardCache, is_read_in_place
from expframe.data.shards.formats import FORMATS
from expframe.data.shards.index import ShardIndex, Summary, build_index, recall_index, recall_names
from expframe.data.shards.read_ahead import Need, ReadAhead
from expframe.data.shards.records import Record
from expframe.data.shards.splits import names_of_split
from expframe.data.shards.store import Shard
from expframe.errors import InputError
from expframe.redaction import without_credentials
from expframe.utils.digests import digest_of
from expframe.utils.locations import is_remote
from expframe.utils.progress import counting

log = logging.getLogger(__name__)

_names_in = lru_cache(4)(recall_names)


@dataclass(eq=False, kw_only=True)
class ShardDataset(FileDataset):
    """A task's subclass says what a record holds: in `_summarize` for the index, and in
    `__getitem__` for training."""

    root: str = field(kw_only=False)  # type: ignore[assignment]
    format: Literal["tar", "tables"] = "tar"
    train_shards: str | None = None
    val_shards: str | None = None
    test_shards: str | None = None
    image_field: str | None = None
    label_field: str | None = None
    shard_cache: ShardCache = field(default_factory=ShardCache)

    has_label_files = True
    _indexed_keys: ClassVar[tuple[str, ...]] = ("format", "image_field", "label_field")
    """Those that change what `_summarize` says."""

    def __post_init__(self) -> None:
        self.root, self._format = str(self.root).rstrip("/"), FORMATS[self.format]
        listed = self.shard_cache.retries.run(without_credentials(self.root), self._list)
        indexes = self._indexes_of(listed)
        self.shards = [
            s.with_copy_size(i.facts.copy_size) for s, i in zip(listed, indexes, strict=True)
        ]
        self._indexes, counts = indexes, [len(index.keys) for index in indexes]
        self._firsts = np.cumsum([0, *counts])
        self.shard_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self.fingerprint = digest_of([index.facts.digest for index in indexes], self._settings)
        self.dropped = dict(sum((Counter(i.facts.dropped) for i in indexes), Counter[str]()))
        examples = (index.facts.dropped_examples for index in reversed(indexes))
        self.dropped_examples = {k: [name] for found in examples for k, name in found.items()}
        self._read()

    def _summarize(self, record: Record) -> Summary:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.shard_of)

    @property
    def sample_keys(self) -> NDArray[np.uint64]:
        return np.concatenate([index.keys for index in self._indexes])

    def describe(self, index: int) -> str:
        number, row = self._locate(index)
        names = _names_in(self._index_key(shard := self.shards[number]))
        return f"{shard}/{names[row]}" if names else f"{shard}, sample {row}"

    def files_of(self, index: int) -> Sequence[Any]:
        return [self.shards[self.shard_of[index]]]

    def record(self, index: int) -> Record:
        number, row = self._locate(index)
        shard, known = self.shards[number], self._indexes[number]
        start, stop = known.spans[row].tolist()
        for _ in range(2):  # the copy may be at fault, as after a power cut
            with self.shard_cache.opened(shard, self._format) as file:
                file.seek(start)
                content = file.read(stop - start)
            if zlib.crc32(content) == known.checksums[row]:
                return self._format.decode(str(shard), content)
            self.shard_cache.discard(shard)
        raise InputError(f"The shard {shard} has changed since it was first read. Restore it.")

    @cached_property
    def needs(self) -> list[Need | None]:
        """For each shard, what must be fetched before it can be read."""
        return list(map(self._need_of, self.shards))

    def _need_of(self, shard: Shard) -> Need | None:
        is_at_hand = is_read_in_place(shard, self._format)
        return None if is_at_hand else Need(shard, self._format, self.shard_cache)

    def _probed_indices(self, count: int) -> Sequence[int]:
        return range(self._firsts[-2], len(self))[:count]

    def _locate(self, index: int) -> tuple[int, int]:
        number = int(self.shard_of[index])
        return number, index % len(self) - int(self._firsts[number])

    def _list(self) -> list[Shard]:
        root = without_credentials(self.root)
        if is_remote(self.root) and "?" in self.root:
            raise InputError(f"{root} has a query, which fits no shard below it. Drop that.")
        if pattern := getattr(self, f"{self.split}_shards"):
            if not (names := store.names_matching(self.root, pattern)):
                key = f"dataset.{self.split}_shards"
                raise InputError(f"Nothing in {root} matches {key}={pattern}. Correct it.", key)
        elif names := list(filter(self._format.is_shard, store.list_names(self.root))):
            patterns = filter(None, [self.train_shards, self.val_shards, self.test_shards])
            claimed = {name for p in patterns for name in store.names_matching(self.root, p)}
            names = names_of_split([n for n in names if n not in claimed], self.split, root)
        else:
            kinds = ", ".join(self._format.suffixes)
            raise InputError(f"{root} holds no shards ({kinds}). Check it.", "dataset.root")
        return [store.look_up(f"{self.root}/{name}") for name in names]

    @property
    def _settings(self) -> list[Any]:
        return [getattr(self, key) for key in self._indexed_keys]

    def _index_key(self, shard: Shard) -> str:
        reader = self._summarize.__qualname__
        return digest_of(COPY_VERSION, shard.key, reader, self._settings)

    def _indexes_of(self, shards: Sequence[Shard]) -> list[ShardIndex]:
        known = {shard: recall_index(self._index_key(shard)) for shard in shards}
        if new := [shard for shard, index in known.items() if index is None]:
            size = sum(shard.size for shard in new) / 1e6
            log.info("Indexing: %d shards of %s, %s MB, once", len(new), self.split, f"{size:,.0f}")
            ahead = ReadAhead(new, lambda shard: list(filter(None, [self._need_of(shard)])))
            built = ahead.responses(partial(map, self._build_index))
            known |= dict(zip(new, counting(built, len(new), "shards"), strict=True))
        return [index for index in known.values() if index is not None]

    def _build_index(self, shard: Shard) -> ShardIndex:
        key, on_progress = self._index_key(shard), self.shard_cache.retries.on_progress
        try:
            with self.shard_cache.opened(shard, self._format) as copy:
                return build_index(key, shard, self._format, copy, self._summarize, on_progress)
        except InputError:
            self.shard_cache.discard(shard)  # the next start must not find a bad download
            raise
