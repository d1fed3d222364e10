"""Transforms of an image with its depth. A depth pixel is only ever copied, so that missing depth
never blends into measured depth."""

import math
import random
from typing import Annotated

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from expframe import InputError, Sample, SampleTransform
from expframe.constraints import Probability
from expframe.data.transforms import Size, height_and_width
from expframe.tasks.depth.maps import depth_in

Zoom = Annotated[float, Field(ge=1)]


def _resized_image(image: Image.Image, height: int, width: int) -> Image.Image:
    shrinks = width < image.width or height < image.height
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return Image.fromarray(cv2.resize(np.asarray(image), (width, height), interpolation=method))


def _resized_depth(sample: Sample, height: int, width: int) -> Tensor:
    return F.interpolate(depth_in(sample)[None, None], (height, width), mode="nearest-exact")[0, 0]


def _cropped(sample: Sample, height: int, width: int) -> Sample:
    image = sample["image"]
    if height > image.height or width > image.width:
        raise InputError(
            f"An image of {image.width}x{image.height} is smaller than the crop. "
            "Lower transforms.size, or resize first."
        )
    top, left = random.randint(0, image.height - height), random.randint(0, image.width - width)
    depth = _resized_depth(sample, image.height, image.width)
    return sample | {
        "image": image.crop((left, top, left + width, top + height)),
        "depth": depth[top : top + height, left : left + width],
    }


class Resize(SampleTransform):
    """The image alone, so that it is scored at the target's own size; or `with_depth`."""

    def __init__(self, size: Size, with_depth: bool = False) -> None:
        self.size, self.with_depth = height_and_width(size), with_depth

    def __call__(self, sample: Sample) -> Sample:
        image = sample["image"]
        resized = {"frame": image.size, **sample, "image": _resized_image(image, *self.size)}
        if self.with_depth and "depth" in sample:
            resized["depth"] = _resized_depth(sample, *self.size)
        return resized


class RandomCrop(SampleTransform):
    def __init__(self, size: Size) -> None:
        self.size = height_and_width(size)

    def __call__(self, sample: Sample) -> Sample:
        return _cropped(sample, *self.size)


class RandomScale(SampleTransform):
    """Resizes to `size`, with `probability` times a factor from `zoom` for each side, and crops
    `size` out of that. Depth keeps its values, unless `as_approach` divides it by the zoom, as if
    the camera had come nearer."""

    def __init__(
        self,
        size: Size,
        zoom: tuple[Zoom, Zoom] = (1, 2),
        probability: Probability = 0.5,
        keep_aspect: bool = False,
        as_approach: bool = False,
    ) -> None:
        self.size, self.zoom, self.as_approach = height_and_width(size), zoom, as_approach
        self.probability, self.keep_aspect = probability, keep_aspect

    def __call__(self, sample: Sample) -> Sample:
        down = across = 1.0
        if random.random() < self.probability:
            down = random.uniform(*self.zoom)
            across = down if self.keep_aspect else random.uniform(*self.zoom)
        height, width = round(self.size[0] * down), round(self.size[1] * across)
        image = _resized_image(sample["image"], height, width)
        depth = depth_in(sample) / (math.sqrt(down * across) if self.as_approach else 1)
        return _cropped(sample | {"image": image, "depth": depth}, *self.size)


class RandomRotation(SampleTransform):
    """The corners that come into view are grey, and have no depth."""

    def __init__(self, degrees: NonNegativeFloat = 5, probability: Probability = 0.5) -> None:
        self.degrees, self.probability = degrees, probability

    def __call__(self, sample: Sample) -> Sample:
        if random.random() >= self.probability:
            return sample
        angle, image = random.uniform(-self.degrees, self.degrees), sample["image"]
        depth = Image.fromarray(_resized_depth(sample, image.height, image.width).numpy())
        return sample | {
            "image": image.rotate(angle, Image.Resampling.BILINEAR, fillcolor="gray"),
            "depth": torch.from_numpy(np.array(depth.rotate(angle, Image.Resampling.NEAREST))),
        }


class RandomFlip(SampleTransform):
    def __init__(self, probability: Probability = 0.5) -> None:
        self.probability = probability

    def __call__(self, sample: Sample) -> Sample:
        if random.random() >= self.probability:
            return sample
        return sample | {
            "image": ImageOps.mirror(sample["image"]),
            "depth": depth_in(sample).flip(1),
        }
