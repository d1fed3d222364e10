"""The kinds of transform that a user may write, beside a plain callable on the image."""

from abc import ABC, abstractmethod

from torch import Tensor

from expframe.interfaces.task import Sample


class SampleTransform(ABC):
    """A transform of the whole sample, for labels that move with the pixels. Draw random numbers
    from the global generators of torch, NumPy or Python: they are seeded per sample."""

    @abstractmethod
    def __call__(self, sample: Sample) -> Sample:
        """The changed sample."""


class BatchTransform(ABC):
    """A transform of a batch's images. At the end of a pipeline it runs on their device."""

    draws = 4
    """How many random numbers it needs for each sample."""
    only: str | None = None
    """The key of the one image of a sample that it changes. None: all."""
    keeps_range = False
    """Whether values stay in 0..1. If so, a plain transform after it still gets a PIL image."""

    @abstractmethod
    def __call__(self, images: Tensor, random: Tensor) -> Tensor:
        """`images` are floats (N, C, H, W), in 0..1 until they are normalised, and may be changed
        in place. `random` (N, draws) is uniform in 0..1, with each row from its sample's seed."""
