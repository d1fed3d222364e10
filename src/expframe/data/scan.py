"""Reading every sample of a split: which are usable, what classes they have, which images recur."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from PIL.Image import Image
from torch import Tensor

from expframe.data.dataset import SeededIndex, SplitDataset
from expframe.data.pixels import pixels_of
from expframe.errors import InputError, abridge
from expframe.interfaces.task import Sample, Task
from expframe.utils.problems import reading_on

log = logging.getLogger(__name__)


@dataclass
class DatasetScan:
    size: int
    usable: list[int] = field(default_factory=list)
    classes: Counter[str] = field(default_factory=Counter)
    images: dict[bytes, list[int]] = field(default_factory=dict)
    """The samples for each hash of decoded pixels."""
    labels: dict[int, str] = field(default_factory=dict)
    """By sample, its classes in one text."""


def scan_dataset(split: str, dataset: SplitDataset, task: Task) -> DatasetScan:
    log.info("Reading the %s samples of %s", f"{len(dataset):,}", split)
    scan = DatasetScan(len(dataset))
    for index in range(len(dataset)):
        with reading_on():
            try:
                sample = dataset.read_untransformed(SeededIndex(index, seed=index))
                task.check_sample(sample)
                dataset.pipeline(sample)
            except Exception as error:
                name = dataset.describe(index)
                message = str(error) if isinstance(error, InputError) else repr(error)
                # A file's fault must read alike for all its samples, to be listed once.
                is_named = isinstance(error, InputError) and re.search(r"(^|\s)/\S", message)
                raise InputError(message if is_named else f"{name}: {message}") from None
            scan.usable.append(index)
            scan.classes.update(classes := task.classes_in(sample))
            scan.labels[index] = ", ".join(sorted(set(classes)))
            for key in set(_hashes(sample)):
                scan.images.setdefault(key, []).append(index)
    return scan


def warn_of_shared_images(
    splits: Mapping[str, SplitDataset], scans: Mapping[str, DatasetScan]
) -> None:
    """By their pixels, so a copy under another name is found too."""
    if "train" not in splits:
        return
    train, trained = splits["train"], scans["train"].images
    for split in (name for name in splits if name != "train"):
        shared = (key for key in scans[split].images if key in trained)
        copies = {n: trained[key][0] for key in shared for n in scans[split].images[key]}
        names = [f"{splits[split].describe(a)} = {train.describe(b)}" for a, b in copies.items()]
        if names:
            fact = f"{len(names)} images of {split} are trained on too, so its scores will flatter"
            log.warning("%s:\n  %s", fact, abridge(names, 5, "\n  "))


def warn_of_two_labels(
    splits: Mapping[str, SplitDataset], scans: Mapping[str, DatasetScan]
) -> None:
    """The images whose copies, in any split, have other classes."""
    copies: dict[bytes, dict[str, str]] = {}
    for split, scan in scans.items():
        for key, indices in scan.images.items():
            for index in indices:
                name = splits[split].describe(index)
                copies.setdefault(key, {}).setdefault(scan.labels[index], name)
    differing = (labels.items() for labels in copies.values() if len(labels) > 1)
    if lines := [" = ".join(f"{name} ({label})" for label, name in d) for d in differing]:
        log.warning("%d images have two labels:\n  %s", len(lines), abridge(lines, 20, "\n  "))


def _hashes(sample: Sample) -> Iterator[bytes]:
    for key, image in sample.items():
        if key.startswith("image") and isinstance(image, Image | Tensor | np.ndarray):
            pixels = image.float().numpy() if isinstance(image, Tensor) else pixels_of(image)
            yield hashlib.blake2b(pixels.tobytes(), digest_size=12).digest()
