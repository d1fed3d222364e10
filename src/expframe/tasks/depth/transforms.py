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
from expframe.data.transforms import Size, height_and_width
from expframe.tasks.depth.samples import sample_depth
from expframe.utils.constraints import Probability

Zoom = Annotated[float, Field(ge=1)]


def _resize_image(image: Image.Image, height: int, width: int) -> Image.Image:
    shrinks = width < image.width or height < image.height
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return Image.fromarray(cv2.resize(np.asarray(image), (width, height), interpolation=method))


def _resize_depth(sample: Sample, height: int, width: int) -> Tensor:
    depth = sample_depth(sample)[None, None]
    return F.interpolate(depth, (height, width), mode="nearest-exact")[0, 0]


def _random_crop(sample: Sample, height: int, width: int) -> Sample:
    image = sample["image"]
    if height > image.height or width > image.width:
        raise InputError(
            f"An image of {image.width}x{image.height} is smaller than the crop. "
            "Lower transforms.size, or resize first."
        )
    top, left = random.randint(0, image.height - height), random.randint(0, image.width - width)
    depth = _resize_depth(sample, image.height, image.width)
    return sample | {
        "image": image.crop((left, top, left + width, top + height)),
        "depth": depth[top : top + height, left : left + width],
    }


class Resize(SampleTransform):
    """Resizes only the image, so that depth is scored at its original size, unless `with_depth`."""

    def __init__(self, size: Size, with_depth: bool = False) -> None:
        self.size, self.with_depth = height_and_width(size), with_depth

    def __call__(self, sample: Sample) -> Sample:
        image = sample["image"]
        resized = {"frame": image.size, **sample, "image": _resize_image(image, *self.size)}
        if self.with_depth and "depth" in sample:
            resized["depth"] = _resize_depth(sample, *self.size)
        return resized


class RandomCrop(SampleTransform):
    def __init__(self, size: Size) -> None:
        self.size = height_and_width(size)

    def __call__(self, sample: Sample) -> Sample:
        return _random_crop(sample, *self.size)


class RandomScale(SampleTransform):
    """Resizes to `size`, enlarged with `probability` by a factor from `zoom` for each side, and
    crops `size` out of that. Depth keeps its values, unless `as_approach` divides it by the zoom,
    as if the camera had come nearer."""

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
        zoom_y = zoom_x = 1.0
        if random.random() < self.probability:
            zoom_y = random.uniform(*self.zoom)
            zoom_x = zoom_y if self.keep_aspect else random.uniform(*self.zoom)
        height, width = round(self.size[0] * zoom_y), round(self.size[1] * zoom_x)
        image = _resize_image(sample["image"], height, width)
        depth = sample_depth(sample) / (math.sqrt(zoom_y * zoom_x) if self.as_approach else 1)
        return _random_crop(sample | {"image": image, "depth": depth}, *self.size)


class RandomRotation(SampleTransform):
    """The corners that come into view are grey, and have no depth."""

    def __init__(self, degrees: NonNegativeFloat = 5, probability: Probability = 0.5) -> None:
        self.degrees, self.probability = degrees, probability

    def __call__(self, sample: Sample) -> Sample:
        if random.random() >= self.probability:
            return sample
        angle, image = random.uniform(-self.degrees, self.degrees), sample["image"]
        depth = Image.fromarray(_resize_depth(sample, image.height, image.width).numpy())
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
        image, depth = ImageOps.mirror(sample["image"]), sample_depth(sample).flip(1)
        return sample | {"image": image, "depth": depth}
