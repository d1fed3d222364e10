"""Transforms for any task. Geometry moves all of a sample, and colour waits for the batch."""

import math
import random
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from expframe.data.fields import has_labels_to_move, move_labels
from expframe.data.geometry import Interpolation, View, resample
from expframe.data.pixels import ImageFormat, for_channels, image_keys, size_of
from expframe.errors import InputError
from expframe.interfaces.task import Sample
from expframe.interfaces.transform import BatchTransform, SampleTransform
from expframe.utils.constraints import Probability
from expframe.utils.tensors import constant, to_device

Size = PositiveInt | tuple[PositiveInt, PositiveInt]
"""The side of a square, or (height, width)."""

_RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_YIQ_BOTH_WAYS = np.array([_RGB_TO_YIQ, np.linalg.inv(_RGB_TO_YIQ)])


def height_and_width(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


class Geometry(SampleTransform):
    """A step that only chooses a view. Consecutive ones are carried out together."""

    @abstractmethod
    def view(self, view: View, rng: Random, sample: Sample) -> View:
        """All images of a sample get the same numbers from `rng`."""

    def __call__(self, sample: Sample) -> Sample:
        return apply_geometry([self], sample, for_training=False)


def apply_geometry(steps: Sequence[Geometry], sample: Sample, for_training: bool) -> Sample:
    seed, images, views = random.getrandbits(64), {}, {}
    sizes: dict[str, tuple[int, int]] = {}
    if not (keys := image_keys(sample)):
        raise InputError(f"A transform needs an 'image', and the sample has {', '.join(sample)}.")
    for key in keys:
        number, rng = key.removeprefix("image"), Random(seed)
        view = View(*sizes.setdefault(number, size_of(sample[key])))
        for step in steps:
            view = step.view(view, rng, sample)
        images[key], views[number] = resample(sample[key], view, for_training)
    if for_training and not has_labels_to_move(sample):
        return sample | images
    return move_labels(sample, views, sizes) | images


@dataclass
class Resize(Geometry):
    """With `keep_aspect`, the long and short sides fit into those of `size`. `interpolation` is
    `bilinear`, `bicubic` or `area`."""

    size: Size
    keep_aspect: bool = False
    interpolation: Interpolation = "bilinear"

    def view(self, view: View, rng: Random, sample: Sample) -> View:
        height, width = size = height_and_width(self.size)
        if self.keep_aspect:
            scale = min(min(size) / min(view.size), max(size) / max(view.size))
            width, height = (max(1, round(side * scale)) for side in view.size)
        return view.resize(width, height)._replace(interpolation=self.interpolation)


@dataclass
class CenterSquare(Geometry):
    """Crops the largest centred square, unless `size` is a height and a width."""

    size: Size

    def view(self, view: View, rng: Random, sample: Sample) -> View:
        (width, height), side = view.size, min(view.size)
        square = view.crop((width - side) // 2, (height - side) // 2, side, side)
        return square if isinstance(self.size, int) else view


@dataclass
class RandomCrop(Geometry):
    """A window of `size`, from anywhere in the image."""

    size: Size

    def view(self, view: View, rng: Random, sample: Sample) -> View:
        height, width = height_and_width(self.size)
        if width > view.size[0] or height > view.size[1]:
            size = "x".join(map(str, view.size))
            raise InputError(f"An image of {size} is smaller than the crop. Lower transforms.size.")
        return random_window(view, rng, width, height)


def random_window(view: View, rng: Random, width: int, height: int) -> View:
    left = int(rng.random() * (view.size[0] - width + 1))
    return view.crop(left, int(rng.random() * (view.size[1] - height + 1)), width, height)


@dataclass
class RandomResizedCrop(Geometry):
    """Resizes a window with a share `scale` of the area and an aspect `ratio` (Szegedy et al.,
    2015)."""

    size: Size
    scale: tuple[Probability, Probability] = (0.08, 1)
    ratio: tuple[PositiveFloat, PositiveFloat] = (3 / 4, 4 / 3)

    def view(self, view: View, rng: Random, sample: Sample) -> View:
        for _ in range(10):
            area = view.width * view.height * rng.uniform(*self.scale)
            ratio = math.exp(rng.uniform(*map(math.log, self.ratio)))
            width, height = math.sqrt(area * ratio), math.sqrt(area / ratio)
            if width <= view.width and height <= view.height:
                break
        sides = (max(1, round(min(pair))) for pair in ((width, view.width), (height, view.height)))
        return random_window(view, rng, *sides).resize(*height_and_width(self.size)[::-1])


@dataclass
class RandomFlip(Geometry):
    """Mirrors in each direction with its own probability."""

    horizontal: Probability = 0.5
    vertical: Probability = 0

    def view(self, view: View, rng: Random, sample: Sample) -> View:
        return view.flip(rng.random() < self.horizontal, rng.random() < self.vertical)


@dataclass
class RandomRotation(Geometry):
    """By up to `degrees`. The corners that come into view are grey, with 0 in masks and depth."""

    degrees: NonNegativeFloat = 5
    probability: Probability = 0.5

    def view(self, view: View, rng: Random, sample: Sample) -> View:
        is_rotated = rng.random() < self.probability
        return view.rotate(rng.uniform(-self.degrees, self.degrees)) if is_rotated else view


@dataclass
class RandomShift(BatchTransform):
    """Moves each image by up to `pixels` each way, mirroring it at the border. With probability
    `flip` it is flipped too. No label moves, and for tiny images it is far faster than geometry."""

    pixels: NonNegativeInt = 4
    flip: Probability = 0
    keeps_range = True

    def __call__(self, images: Tensor, random: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        top, left = ((random[:, :2] * (2 * self.pixels + 1)).long() - self.pixels).T
        rows, columns = _mirrored(top, height), _mirrored(left, width)
        columns = columns.flip(1).where(random[:, 2, None] < self.flip, columns)
        planes = torch.arange(count * channels, device=images.device).view(count, channels, 1)
        lines = images.reshape(-1, width).index_select(0, (planes * height + rows[:, None]).ravel())
        return lines.view(images.shape).gather(3, columns[:, None, None].expand_as(images))


def _mirrored(starts: Tensor, length: int) -> Tensor:
    """`length` positions from each start, which turn back at both ends of 0..length - 1."""
    positions = starts[:, None] + torch.arange(length, device=starts.device)
    return length - 1 - (positions % max(1, 2 * length - 2) - length + 1).abs()


@dataclass
class ColorJitter(BatchTransform):
    """Each factor is within 1 ± its argument, and `hue` is a share of the colour circle. Together
    they make one matrix for each image, as in NVIDIA's DALI. Only RGB has saturation and hue."""

    brightness: NonNegativeFloat = 0
    contrast: NonNegativeFloat = 0
    saturation: NonNegativeFloat = 0
    hue: NonNegativeFloat = 0
    grey: Probability = 0  # the probability of losing all colour
    keeps_range, draws = True, 5

    def __call__(self, images: Tensor, random: Tensor) -> Tensor:
        spread = random[:, :4, None, None].transpose(0, 1) * 2 - 1
        limits = self.brightness, self.contrast, self.saturation
        brightness, contrast, saturation = (
            (1 + spread[n] * x).relu() for n, x in enumerate(limits)
        )
        pixels = images.flatten(2)
        matrix, mean = (
            torch.eye(images.shape[1], device=images.device),
            pixels.mean(2, keepdim=True),
        )
        if images.shape[1] == 3:
            to_yiq, to_rgb = constant(_YIQ_BOTH_WAYS, images.device, images.dtype)
            angle = 2 * math.pi * self.hue * spread[3]
            quarter_turn = to_rgb[:, 2:] @ to_yiq[1:2] - to_rgb[:, 1:2] @ to_yiq[2:]
            chroma = angle.cos() * (matrix - to_yiq[:1]) + angle.sin() * quarter_turn
            matrix = to_yiq[:1] + saturation * (random[:, 4, None, None] >= self.grey) * chroma
            mean = to_yiq[:1] @ mean
        offset = brightness * (1 - contrast) * mean
        return (brightness * contrast * matrix @ pixels).add_(offset).clamp_(0, 1).view_as(images)


@dataclass
class Normalize(BatchTransform):
    """By default with what the model's weights expect, or else with ImageNet's statistics."""

    mean: list[float] | None = None
    std: list[PositiveFloat] | None = None
    images: ImageFormat = field(default=ImageFormat(), init=False)

    def statistics(self, channels: int) -> tuple[list[float], list[float]]:
        if any(given and len(given) not in (1, channels) for given in (self.mean, self.std)):
            raise InputError(f"Give Normalize a mean and a std for each of {channels} channels.")
        mean, std = self.mean or self.images.mean, self.std or self.images.std
        return for_channels(mean, channels), for_channels(std, channels)

    def __call__(self, images: Tensor, random: Tensor) -> Tensor:
        mean, std = torch.tensor(self.statistics(images.shape[1]))[..., None, None]
        scale = 1 / std / (255 if images.dtype == torch.uint8 else 1)
        offset, scale = to_device(torch.stack([-mean / std, scale]), images.device)
        return images.float().mul_(scale).add_(offset)
