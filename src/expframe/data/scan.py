"""Reading every sample of a split: which are usable, what classes they have, which images recur."""

import hashlib
import logging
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
    images: dict[bytes, int] = field(default_factory=dict)
    """A sample for each hash of decoded pixels."""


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
                raise InputError(message if name in message else f"{name}: {message}") from None
            scan.usable.append(index)
            scan.classes.update(task.classes_in(sample))
            scan.images.update(dict.fromkeys(_hashes(sample), index))
    return scan


def warn_of_shared_images(
    splits: Mapping[str, SplitDataset], scans: Mapping[str, DatasetScan]
) -> None:
    """By their pixels, so a copy under another name is found too."""
    if "train" not in splits:
        return
    train, trained = splits["train"], scans["train"].images
    for split in (name for name in splits if name != "train"):
        copies = {n: trained[key] for key, n in scans[split].images.items() if key in trained}
        names = [f"{splits[split].describe(a)} = {train.describe(b)}" for a, b in copies.items()]
        _warn(split, names, "images")


def warn_of_shared_files(splits: Mapping[str, SplitDataset]) -> None:
    """By their paths alone, which needs no reading."""
    if "train" not in splits:
        return
    for split in (name for name in splits if name != "train"):
        if files := set(_files(splits[split])):
            _warn(split, sorted(files.intersection(_files(splits["train"]))), "files")


def _warn(split: str, names: list[str], what: str) -> None:
    if names:
        message = f"{len(names)} {what} of {split} are trained on too, so its scores will flatter"
        log.warning("%s:\n  %s", message, abridge(names, 5, "\n  "))


def _files(dataset: SplitDataset) -> Iterator[str]:
    return (name for name in map(dataset.describe, range(len(dataset))) if name.startswith("/"))


def _hashes(sample: Sample) -> Iterator[bytes]:
    for key, image in sample.items():
        if key.startswith("image") and isinstance(image, Image | Tensor | np.ndarray):
            pixels = image.float().numpy() if isinstance(image, Tensor) else pixels_of(image)
            yield hashlib.blake2b(pixels.tobytes(), digest_size=12).digest()
