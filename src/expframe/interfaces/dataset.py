"""What a data set may offer beyond `__len__` and `__getitem__`. Each part is optional."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray


class HasLabels(Protocol):
    labels: ArrayLike
    """Each sample's class, for `sampler=balanced`. torchvision's `targets` serves too."""


class HasAspectRatios(Protocol):
    aspect_ratios: ArrayLike
    """Each image's width over its height, for `sampler=aspect_ratio`."""


class HasHoldoutGroups(Protocol):
    holdout_groups: Sequence[Any]
    """A name for each sample. `data.holdout` keeps the samples of one name on one side."""


class HasShards(Protocol):
    shard_of: ArrayLike
    """The number of the file that holds each sample, for `sampler=shard_window`."""


class HasSampleKeys(Protocol):
    sample_keys: NDArray[np.uint64]
    """A hash of each sample's image, by which copies are known where `files_of` cannot tell."""


class HasFingerprint(Protocol):
    fingerprint: str
    """A text that changes with the content, by which resumes and gates know the data."""


class NamesFiles(Protocol):
    def files_of(self, index: int) -> Sequence[Path]:
        """What a sample is read from, its image first. Runs know the data by these files' bytes,
        and a copy of a sample by those of the first."""


class HasSharedFiles(Protocol):
    shared_files: Sequence[Path]
    """What the samples are read from beside their own files."""


class MayBeTestSplit(Protocol):
    is_test_split: bool
    """Whether these samples are a published test set, on which nothing may be chosen."""


class CountsDropped(Protocol):
    dropped: Mapping[str, int]
    """How many samples or labels it left out, by reason."""


class NamesDropped(Protocol):
    dropped_examples: Mapping[str, Sequence[str]]
    """A few names for each reason in `dropped`."""


class DescribesSamples(Protocol):
    def describe(self, index: int) -> str:
        """A sample's name in messages, such as its file."""


class ReadsBatches(Protocol):
    def read_stacked(self, indices: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
        """A whole batch at once, with `image` as bytes (N, 3, H, W)."""


# No key demands these, so a misspelling is warned of. One of the others stops a run that needs it.
OPTIONAL_PROTOCOLS = (CountsDropped, DescribesSamples, HasFingerprint, NamesFiles, ReadsBatches)
