"""Pairs with an exact flow, made by warping a picture: a photo, or a generated scene."""

import random
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import torch
from PIL import Image
from pydantic import Field, NonNegativeFloat, PositiveInt

from expframe import Sample
from expframe.constraints import Probability
from expframe.data.image_pairs import list_photos
from expframe.data.images import read_image
from expframe.data.listings import Split, fingerprint_files
from expframe.data.scenes import draw_scene
from expframe.seeding import generator
from expframe.tasks.dense_matching.random_warps import (
    Array,
    Kind,
    perturbation,
    random_mapping,
    rotation,
)

Kinds = Annotated[tuple[Kind, ...], Field(min_length=1)]
Side = Annotated[int, Field(ge=32)]


@dataclass(frozen=True)
class _Recipe:
    size: int
    kinds: tuple[Kind, ...]
    strength: float
    frame: float
    """The side of the square whose corners move, in sides of the sample."""
    objects: float
    perturb: bool


class _WarpedPairs(ABC):
    """The source is the middle of a picture, and the target sees the picture through a mapping.

    Training also knows the flow of pixels that leave the source; other splits mask them.
    """

    def __init__(self, recipe: _Recipe, split: Split, is_fixed: bool, seed: int) -> None:
        self._recipe, self._split, self._seed = recipe, split, seed
        self._is_fixed = is_fixed or split != "train"
        self._margin = int(np.ceil(recipe.size * (max(1.5, recipe.frame) - 1) / 2))
        self.fingerprint = repr((recipe, split, self._is_fixed, seed))

    @abstractmethod
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Sample:
        index, recipe, margin = range(len(self))[index], self._recipe, self._margin
        draw = index if self._is_fixed else random.getrandbits(63)
        rng, size = generator(self._seed, "warps", self._split, draw), recipe.size
        picture = self._picture(index, size + 2 * margin, rng)

        grid = np.stack(np.meshgrid(*[np.arange(size, dtype=np.float64)] * 2), axis=-1)
        mapping = random_mapping(
            recipe.kinds[rng.integers(len(recipe.kinds))], recipe.strength, rng
        )
        centre, half = (size - 1) / 2, recipe.frame * (size - 1) / 2
        starts = grid + perturbation(grid, rng) if recipe.perturb else grid
        places = np.nan_to_num(mapping((starts - centre) / half) * half + centre).clip(-1e4, 1e4)
        target, source = _sampled(picture, places + margin), picture[margin:-margin, margin:-margin]

        if rng.random() < recipe.objects:
            texture = self._picture(int(rng.integers(len(self))), size, rng)
            outline = draw_scene(rng, size, shapes=2).outlines[0]
            shape = cv2.fillPoly(
                np.zeros((size, size), np.uint8), [outline.round().astype(np.int32)], (255,)
            )
            source = np.where(shape[..., None], texture, source)
            own_places = _object_mapping(grid, outline.mean(axis=0), rng)
            is_object = (_sampled(shape, own_places) > 127)[..., None]
            target = np.where(is_object, _sampled(source, own_places), target)
            places = np.where(is_object, own_places, places)

        reach = margin if self._split == "train" else 0
        return {
            "image0": Image.fromarray(target),
            "image1": Image.fromarray(source),
            "flow": torch.from_numpy(places - grid).permute(2, 0, 1).float(),
            "valid": torch.from_numpy((np.abs(places - centre) <= centre + reach).all(axis=-1)),
        }

    @abstractmethod
    def _picture(self, index: int, side: int, rng: np.random.Generator) -> Array: ...


def _sampled(picture: Array, places: Array) -> Array:
    x, y = np.moveaxis(places.astype(np.float32), -1, 0)
    return cv2.remap(picture, x, y, cv2.INTER_LINEAR)


def _object_mapping(grid: Array, centre: Array, rng: np.random.Generator) -> Array:
    """The object turns, grows or shrinks, and either moves a little or jumps anywhere."""
    is_near = rng.random() < 0.5
    in_target = centre + rng.uniform(-8, 8, 2) if is_near else rng.random(2) * len(grid)
    matrix = rotation(np.radians(rng.uniform(-30, 30))) * np.exp(rng.uniform(-0.3, 0.3))
    return np.asarray((grid - in_target) @ matrix.T + centre)


class Warps(_WarpedPairs):
    """Any folder of photos: `root/train` and `root/val`, or one of which a tenth is held out.
    Training draws a new warp every time, unless they are `fixed`."""

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        size: Side = 520,
        kinds: Kinds = ("homography", "tps", "affine_tps"),
        strength: NonNegativeFloat = 1,
        frame: Annotated[float, Field(ge=1)] = 1,
        objects: Probability = 0,
        perturb: bool = False,
        fixed: bool = False,
        pairs_per_photo: PositiveInt = 1,
        seed: int = 0,
    ) -> None:
        recipe = _Recipe(size, tuple(kinds), strength, frame, objects, perturb)
        super().__init__(recipe, split, fixed, seed)
        self._photos, self._pairs_per_photo = list_photos(root, split), pairs_per_photo
        self.holdout_groups = np.tile(np.arange(len(self._photos)), pairs_per_photo)
        self.fingerprint = fingerprint_files(self._photos, self.fingerprint)

    def __len__(self) -> int:
        return len(self._photos) * self._pairs_per_photo

    def describe(self, index: int) -> str:
        return str(self._photos[index % len(self._photos)])

    def _picture(self, index: int, side: int, rng: np.random.Generator) -> Array:
        photo = read_image(self._photos[index % len(self._photos)])
        window = min(photo.size) * rng.uniform(0.7, 1)
        left, top = (rng.random() * (own - window) for own in photo.size)
        box = (left, top, left + window, top + window)
        return np.asarray(photo.resize((side, side), Image.Resampling.BILINEAR, box))


class ShapeFlow(_WarpedPairs):
    def __init__(
        self,
        split: Split = "train",
        train_samples: PositiveInt = 512,
        eval_samples: PositiveInt = 32,
        size: Side = 64,
        kinds: Kinds = ("homography", "affine", "tps"),
        strength: NonNegativeFloat = 0.6,
        objects: Probability = 0.3,
        perturb: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(
            _Recipe(size, tuple(kinds), strength, 1, objects, perturb), split, True, seed
        )
        self._length = train_samples if split == "train" else eval_samples

    def __len__(self) -> int:
        return self._length

    def _picture(self, index: int, side: int, rng: np.random.Generator) -> Array:
        return draw_scene(rng, side, shapes=5).image
