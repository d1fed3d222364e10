"""The transform pipeline that a list in the config describes."""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image
from pydantic import NonNegativeInt, PositiveInt

from expframe.config.instantiate import instantiate
from expframe.data.batched import StackedPipeline
from expframe.errors import InputError
from expframe.interfaces.task import Sample

Size = PositiveInt | tuple[PositiveInt, PositiveInt]
"""The side of a square, or (height, width)."""


def height_and_width(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


class SampleTransform(ABC):
    """A transform of the whole sample, for labels that move with the pixels.

    Any other callable in a pipeline, such as one of torchvision's, is given the image alone. Draw
    random numbers from the global generators of torch, NumPy or Python: they are seeded per sample.
    """

    @abstractmethod
    def __call__(self, sample: Sample) -> Sample: ...


class Pipeline:
    def __init__(self, key: str, nodes: Sequence[Mapping[str, Any]], size: Size) -> None:
        self.transforms = [
            instantiate(f"{key}.{position}", node, if_accepted={"size": size})
            for position, node in enumerate(nodes)
        ]
        self.stacked = StackedPipeline.of(nodes, height_and_width(size))

    def __call__(self, sample: Sample) -> Sample:
        for transform in self.transforms:
            if isinstance(transform, SampleTransform):
                sample = transform(sample)
            elif "image" not in sample:
                raise InputError(
                    f"{type(transform).__name__} acts on a sample's 'image', and this one has "
                    f"{', '.join(sample)}. Wrap it in an expframe.SampleTransform."
                )
            else:
                sample = {**sample, "image": transform(sample["image"])}
        return sample


class RandomShift:
    """Moves an image by up to `pixels` each way, mirroring it at the border. It is torchvision's
    padded `RandomCrop` at a fraction of the cost, which counts when images are small."""

    def __init__(self, pixels: NonNegativeInt = 4) -> None:
        self.pixels = pixels

    def __call__(self, image: Image.Image) -> Image.Image:
        margin = self.pixels
        padded = cv2.copyMakeBorder(
            np.asarray(image), margin, margin, margin, margin, cv2.BORDER_REFLECT_101
        )
        top, left = random.randint(0, 2 * margin), random.randint(0, 2 * margin)
        return Image.fromarray(padded[top : top + image.height, left : left + image.width])
