"""What a data set holds, by its files' bytes: one hash for the whole, and a key for each sample."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from expframe.data.io.paths import split_of_name
from expframe.interfaces import dataset as protocols
from expframe.interfaces.protocols import offers
from expframe.utils.digests import Progress, digest_of, file_digests

Keys = NDArray[np.uint64]

_NO_DATA = (".err", ".ipynb", ".log", ".md", ".out", ".py", ".pyc")
_MARKS_OF_OUTPUT = {"identity.json", "provenance.json", "sweep.json"}


@dataclass(frozen=True)
class Content:
    """Nothing is read until it is asked for."""

    dataset: Any
    arguments: Mapping[str, Any] = field(default_factory=dict)  # with its split, without its paths
    paths: Sequence[str] = ()  # the root and the files that the config gives it
    on_progress: Progress = lambda: None

    def digest(self, indices: NDArray[np.int64]) -> str:
        """Runs store it. It hashes one JSON list, in pieces, since a million indices are 16 MB."""
        own = [self._samples[index] for index in indices.tolist()] if self._samples else []
        digest = hashlib.sha256(f'["{self._of_all}", "'.encode())
        for piece in np.array_split(indices, 64):
            digest.update(piece.tobytes().hex().encode())
        digest.update(f'", {json.dumps(own)}]'.encode())
        return digest.hexdigest()[:16]

    @cached_property
    def keys(self) -> Keys:
        """Equal for copies of a sample. Without files, a sample is known by its place."""
        if offers(dataset := self.dataset, protocols.HasSampleKeys):
            return dataset.sample_keys
        if self._samples:
            return np.array([int(digests[:16], 16) for digests in self._samples], np.uint64)
        places = np.arange(len(self.dataset), dtype=np.uint64)
        return places + np.uint64(int(self._of_all, 16))

    @property
    def distinct_keys(self) -> Keys:
        """Each copy of a sample has its number added, since copies may differ in their labels."""
        order = np.argsort(self.keys, kind="stable")
        ordered, numbers = self.keys[order], np.empty_like(self.keys)
        numbers[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        return self.keys + numbers

    @cached_property
    def _samples(self) -> list[str]:
        dataset = self.dataset
        if offers(dataset, protocols.HasSampleKeys) or not offers(dataset, protocols.NamesFiles):
            return []
        # One text for a sample: a list for each would set off the garbage collector.
        count = len(self.dataset)
        by_sample = ["\0".join(map(os.fspath, dataset.files_of(n))) for n in range(count)]
        digests = file_digests(filter(None, "\0".join(by_sample).split("\0")), self.on_progress)
        return [
            "".join(map(digests.__getitem__, files.split("\0"))) if files else digest_of(n)
            for n, files in enumerate(by_sample)
        ]

    @cached_property
    def _of_all(self) -> str:
        dataset, files = self.dataset, list[Any]()
        if offers(dataset, protocols.HasSharedFiles):
            files += dataset.shared_files
        if offers(dataset, protocols.HasFingerprint):
            settings: Any = str(dataset.fingerprint)
        else:
            labels = dataset.labels if offers(dataset, protocols.HasLabels) else ()
            settings = [
                str(sorted(self.arguments.items())),
                len(dataset),
                str(np.asarray(labels, object).tolist()),
            ]
            is_named = offers(dataset, protocols.NamesFiles)
            for path in self.paths:
                if Path(path).is_file():
                    files.append(path)
                elif not is_named:
                    files += (found := list(_files_in(path, self.arguments.get("split"))))
                    settings += [] if found else [path]
        return digest_of(settings, list(file_digests(files, self.on_progress).values()))


def _files_in(root: str, split: object) -> Iterator[str]:
    """All that may be the split's data. A folder above the working folder holds too much else."""
    visited = {Path.cwd(), *Path.cwd().parents}
    for folder, children, names in os.walk(root, followlinks=True):
        if (place := Path(folder).resolve()) in visited or _MARKS_OF_OUTPUT.intersection(names):
            children.clear()
            continue
        visited.add(place)
        splits = {name: split_of_name(name.partition(".")[0]) for name in (*children, *names)}
        has_own = split is not None and split in splits.values()
        kept = {
            n for n, of in splits.items() if n[0] != "." and (of in (None, split) or not has_own)
        }
        children[:] = sorted(kept.intersection(children))
        files = (name for name in sorted(kept.intersection(names)) if not name.endswith(_NO_DATA))
        yield from (f"{folder}/{name}" for name in files)
