"""The geometry of depth's pipelines."""

import math
from dataclasses import dataclass
from random import Random
from typing import Annotated

from pydantic import Field

from expframe import Sample
from expframe.data import transforms
from expframe.data.geometry import Interpolation, View
from expframe.data.transforms import RandomCrop, RandomRotation, Size
from expframe.utils.constraints import Probability

__all__ = ["RandomCrop", "RandomFlip", "RandomRotation", "RandomScale", "Resize"]

Zoom = Annotated[float, Field(ge=1)]


class Resize(transforms.Resize):
    """Leaves depth at its original size, at which it is scored, unless `with_depth`."""

    def __init__(
        self, size: Size, with_depth: bool = False, interpolation: Interpolation = "bilinear"
    ) -> None:
        super().__init__(size, interpolation=interpolation)
        self.with_depth = with_depth

    def __call__(self, sample: Sample) -> Sample:
        moved = {key: value for key, value in sample.items() if key != "depth" or self.with_depth}
        return sample | super().__call__(moved)


class RandomFlip(transforms.RandomFlip):
    """Swaps left and right."""

    def __init__(self, probability: Probability = 0.5) -> None:
        super().__init__(horizontal=probability)


@dataclass
class RandomScale(transforms.Geometry):
    """Resizes to `size`, enlarged with `probability` by a factor from `zoom` for each side, and
    crops `size` out of that. Depth keeps its values, unless `as_approach` divides it by the zoom,
    as if the camera had come nearer."""

    size: Size
    zoom: tuple[Zoom, Zoom] = (1, 2)
    probability: Probability = 0.5
    keep_aspect: bool = False
    as_approach: bool = False

    def view(self, view: View, rng: Random, sample: Sample) -> View:
        (height, width), zoom_y, zoom_x = transforms.height_and_width(self.size), 1.0, 1.0
        if rng.random() < self.probability:
            zoom_y = rng.uniform(*self.zoom)
            zoom_x = zoom_y if self.keep_aspect else rng.uniform(*self.zoom)
        if self.as_approach:
            view = view._replace(depth_factor=view.depth_factor / math.sqrt(zoom_y * zoom_x))
        view = view.resize(round(width * zoom_x), round(height * zoom_y))
        return transforms.random_window(view, rng, width, height)
