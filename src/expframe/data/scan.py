"""Reading every sample of a split: which are fit, what classes they have, which images recur."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from PIL.Image import Image
from torch import Tensor

from expframe.data.dataset import Draw, Samples
from expframe.errors import InputError, abridge
from expframe.interfaces.task import Sample, Task
from expframe.utils.problems import reading_on

log = logging.getLogger(__name__)


@dataclass
class Census:
    size: int
    fit: list[int] = field(default_factory=list)
    classes: Counter[str] = field(default_factory=Counter)
    images: dict[bytes, int] = field(default_factory=dict)
    """A sample for each hash of decoded pixels."""


def take_census(split: str, samples: Samples, task: Task) -> Census:
    log.info("Reading the %s samples of %s", f"{len(samples):,}", split)
    census = Census(len(samples))
    for index in range(len(samples)):
        with reading_on():
            try:
                sample = samples.read(Draw(index, seed=index))
                task.check_sample(sample)
                samples.pipeline(sample)
            except Exception as error:
                name = samples.describe(index)
                told = str(error) if isinstance(error, InputError) else repr(error)
                raise InputError(told if name in told else f"{name}: {told}") from None
            census.fit.append(index)
            census.classes.update(task.classes_in(sample))
            census.images.update(dict.fromkeys(_hashes(sample), index))
    return census


def warn_of_shared_images(splits: Mapping[str, Samples], censuses: Mapping[str, Census]) -> None:
    """By their pixels, so a copy under another name is found too."""
    trained = censuses["train"].images if "train" in censuses else {}
    for split in (name for name in splits if name != "train"):
        twins = {
            index: trained[key] for key, index in censuses[split].images.items() if key in trained
        }
        names = [
            f"{splits[split].describe(a)} = {splits['train'].describe(b)}" for a, b in twins.items()
        ]
        _warn(split, names, "images")


def warn_of_shared_files(splits: Mapping[str, Samples]) -> None:
    """By their paths alone, which needs no reading."""
    scored = {split: set(_files(own)) for split, own in splits.items() if split != "train"}
    for split, files in scored.items() if "train" in splits else ():
        _warn(split, sorted(files.intersection(_files(splits["train"]))) if files else [], "files")


def _warn(split: str, names: list[str], what: str) -> None:
    if names:
        told = f"{len(names)} {what} of {split} are trained on too, so its scores will flatter"
        log.warning("%s:\n  %s", told, abridge(names, 5, "\n  "))


def _files(samples: Samples) -> Iterator[str]:
    return (name for name in map(samples.describe, range(len(samples))) if name.startswith("/"))


def _hashes(sample: Sample) -> Iterator[bytes]:
    for key, image in sample.items():
        if key.startswith("image") and isinstance(image, Image | Tensor | np.ndarray):
            pixels = image.float() if isinstance(image, Tensor) else image
            yield hashlib.blake2b(np.asarray(pixels).tobytes(), digest_size=12).digest()
