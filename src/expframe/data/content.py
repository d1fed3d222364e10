"""What a data set holds, by its files' bytes: one hash for the whole, and a key for each sample."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
        own = [self._samples[index] for index in indices.tolist()] if self._samples else []
        return digest_of(self._of_all, indices.tobytes().hex(), own)

    @cached_property
    def keys(self) -> Keys:
        """Equal for copies of a sample. Without files, a sample is known by its place."""
        if self._samples:
            return np.array([int(digests[:16], 16) for digests in self._samples], np.uint64)
        places = np.arange(len(self.dataset), dtype=np.uint64)
        return places + np.uint64(int(self._of_all, 16))

    @cached_property
    def _samples(self) -> list[str]:
        if not offers(dataset := self.dataset, protocols.NamesFiles):
            return []
        by_sample = [list(map(os.fspath, dataset.files_of(n))) for n in range(len(self.dataset))]
        digests = file_digests((file for files in by_sample for file in files), self.on_progress)
        return [
            "".join(digests[file] for file in files) or digest_of(n)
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
            files += (
                f for path in self.paths for f in _files_at(path) if f == path or not is_named
            )
        return digest_of(settings, list(file_digests(files, self.on_progress).values()))


def _files_at(path: str) -> Iterator[str]:
    """All that may be data. A folder that holds the working folder holds too much else."""
    if Path(path).is_file():
        yield path
    elif not Path.cwd().is_relative_to(path):
        for folder, children, names in os.walk(path):
            is_output = bool(_MARKS_OF_OUTPUT.intersection(names))
            children[:] = sorted(name for name in children if name[0] != "." and not is_output)
            kept = (n for n in sorted(names) if n[0] != "." and not n.endswith(_NO_DATA))
            yield from (f"{folder}/{name}" for name in kept if not is_output)
