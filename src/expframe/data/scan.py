"""Reading every sample of a split: which are usable, what classes they have, which images recur."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from expframe.data.apart import mapping_in_workers
from expframe.data.dataset import Indices, SeededIndex, SplitDataset
from expframe.data.pixels import pixels_of
from expframe.data.shards.needs import with_shards_fetched
from expframe.errors import InputError, abridge
from expframe.interfaces.task import Sample, Task
from expframe.utils.problems import reading_on
from expframe.utils.progress import counting

log = logging.getLogger(__name__)

_CHUNK = 256  # samples for a worker at a time


@dataclass
class DatasetScan:
    """A few bytes for each sample, so that a large set fits."""

    size: int
    usable: Indices
    classes: Counter[str]
    images: NDArray[np.int64]
    """A row for each image: a hash of its pixels, its sample, and a hash of that one's classes."""


@dataclass
class _Chunk:
    size: int
    usable: list[int] = field(default_factory=list)
    classes: Counter[str] = field(default_factory=Counter)
    images: list[tuple[int, int, int]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def scan_dataset(split: str, dataset: SplitDataset, task: Task) -> DatasetScan:
    log.info("Reading the %s samples of %s", f"{len(dataset):,}", split)
    indices, classes, usable, images = range(len(dataset)), Counter[str](), [], []
    requests = ([indices[start : start + _CHUNK]] for start in indices[::_CHUNK])
    # In a context of its own a problem is raised, and not recorded where only a worker sees it.
    scan_chunk = partial(Context().run, partial(_scan_chunk, dataset, task))
    with mapping_in_workers(scan_chunk, len(indices[::_CHUNK])) as scan:
        chunks = with_shards_fetched(dataset, requests, scan)
        for chunk in counting(chunks, len(dataset), "samples", lambda chunk: chunk.size):
            classes.update(chunk.classes)
            usable.append(np.array(chunk.usable, np.int64))
            images.append(np.array(chunk.images, np.int64).reshape(-1, 3))
            for problem in chunk.problems:
                with reading_on():
                    raise InputError(problem)
    return DatasetScan(len(dataset), np.concatenate(usable), classes, np.concatenate(images))


def _scan_chunk(dataset: SplitDataset, task: Task, request: Sequence[Iterable[int]]) -> _Chunk:
    indices = list(chain.from_iterable(request))
    chunk, transformed = _Chunk(len(indices)), set[object]()
    for index in indices:
        try:
            sample = dataset.read_untransformed(SeededIndex(index, seed=index))
            task.check_sample(sample)
            hashes, classes = set(_hashes(sample)), task.classes_in(sample)
            # The built-in transforms fail by a sample's shapes, and not by its values.
            if (shapes := _shapes(sample)) not in transformed or not dataset.pipeline.is_all_own:
                dataset.pipeline(sample)
                transformed.add(shapes)
        except Exception as error:
            message = str(error) if isinstance(error, InputError) else repr(error)
            # A file's fault must read alike for all its samples, to be listed once.
            is_named = isinstance(error, InputError) and re.search(r"(^|\s|:/)/\S", message)
            chunk.problems.append(message if is_named else f"{dataset.describe(index)}: {message}")
            continue
        chunk.usable.append(index)
        chunk.classes.update(classes)
        label = _hash(_label(classes).encode(errors="replace"))
        chunk.images += [(pixels, index, label) for pixels in hashes]
    return chunk


def warn_of_shared_images(
    splits: Mapping[str, SplitDataset], scans: Mapping[str, DatasetScan]
) -> None:
    """By their pixels, so a copy under another name is found too."""
    if "train" not in splits:
        return
    train, trained = splits["train"], scans["train"].images
    for split in (name for name in splits if name != "train"):
        own = scans[split].images
        shared = own[np.isin(own[:, 0], trained[:, 0])]
        firsts = dict(trained[np.isin(trained[:, 0], shared[:, 0])][::-1, :2].tolist())
        copies = {index: firsts[pixels] for pixels, index, _ in shared.tolist()}
        names = [f"{splits[split].describe(a)} = {train.describe(b)}" for a, b in copies.items()]
        if names:
            fact = f"{len(names)} images of {split} are trained on too, so its scores will flatter"
            log.warning("%s:\n  %s", fact, abridge(names, 5, "\n  "))


def warn_of_two_labels(
    splits: Mapping[str, SplitDataset], scans: Mapping[str, DatasetScan], task: Task
) -> None:
    """The images whose copies, in any split, have other classes."""
    rows = np.concatenate([scan.images for scan in scans.values()])
    rows = rows[np.argsort(rows[:, 0])]
    differing = rows[1:, 0][(rows[1:, 0] == rows[:-1, 0]) & (rows[1:, 2] != rows[:-1, 2])]
    copies: dict[int, dict[int, str]] = {}
    for split, scan in scans.items():
        for pixels, index, label in scan.images[np.isin(scan.images[:, 0], differing)].tolist():
            if label not in copies.setdefault(pixels, {}):
                sample = splits[split].read_untransformed(SeededIndex(index, seed=index))
                name = splits[split].describe(index)
                copies[pixels][label] = f"{name} ({_label(task.classes_in(sample))})"
    if lines := [" = ".join(labels.values()) for labels in copies.values()]:
        log.warning("%d images have two labels:\n  %s", len(lines), abridge(lines, 20, "\n  "))


def _label(classes: Sequence[str]) -> str:
    return ", ".join(sorted(set(classes)))


def _shapes(sample: Sample) -> object:
    return tuple(
        (key, (value.size, value.mode) if isinstance(value, Image) else getattr(value, "shape", 0))
        for key, value in sample.items()
    )


def _hashes(sample: Sample) -> Iterator[int]:
    for key, image in sample.items():
        if key.startswith("image") and isinstance(image, Image | Tensor | np.ndarray):
            pixels = image.float().numpy() if isinstance(image, Tensor) else pixels_of(image)
            yield _hash(pixels.tobytes())


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)
