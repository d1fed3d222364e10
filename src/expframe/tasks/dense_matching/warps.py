"""Pairs with an exact flow, made by warping a photo or a generated scene."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, NonNegativeFloat, PositiveInt

from expframe import Sample
from expframe.data.io.decoding import read_image
from expframe.data.io.image_pairs import SQUARE_CORNERS, PhotoFolder, project
from expframe.data.io.paths import Split, fingerprint_files
from expframe.data.synthetic import GeneratedDataset, draw_scene
from expframe.utils.constraints import Probability
from expframe.utils.seeding import generator

Array = NDArray[Any]
Kind = Literal["homography", "affine", "tps", "affine_tps"]
Kinds = Annotated[tuple[Kind, ...], Field(min_length=1)]
Side = Annotated[int, Field(ge=32)]
PointMapping = Callable[[Array], Array]

_CONTROL_POINTS = np.array([[x, y] for y in (-1, 0, 1) for x in (-1, 0, 1)], np.float64)


def _random_mapping(kind: Kind, strength: float, rng: np.random.Generator) -> PointMapping:
    """A random map from the target's points (..., 2) to the source's, both in [-1, 1]. At a
    `strength` of 1, corners and control points move by up to a quarter of the side."""
    if kind == "homography":
        moved = SQUARE_CORNERS + rng.uniform(-0.5, 0.5, (4, 2)) * strength
        matrix = cv2.getPerspectiveTransform(SQUARE_CORNERS, moved.astype(np.float32))
        return lambda points: project(points, matrix)
    if kind == "tps":
        return _thin_plate_spline(0.5 * strength, rng)
    affine = _affine(strength, rng)
    if kind == "affine":
        return affine
    spline = _thin_plate_spline(0.15 * strength, rng)
    return lambda points: affine(spline(points))


def _rotation(angle: float) -> Array:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _affine(strength: float, rng: np.random.Generator) -> PointMapping:
    rotate, axes = (_rotation(angle) for angle in rng.uniform(-1, 1, 2) * strength * np.pi / 12)
    matrix = rotate @ axes.T @ np.diag(1 + rng.uniform(-0.45, 0.45, 2) * strength) @ axes
    shift = rng.uniform(-0.25, 0.25, 2) * strength
    return lambda points: points @ matrix.T + shift


def _thin_plate_spline(max_shift: float, rng: np.random.Generator) -> PointMapping:
    """Bookstein (1989), through a grid of 3 x 3."""

    def basis(points: Array) -> Array:
        squares = np.square(points[..., None, :] - _CONTROL_POINTS).sum(axis=-1)
        radial = squares * np.log(np.maximum(squares, 1e-12))
        return np.concatenate([radial, np.ones_like(points[..., :1]), points], axis=-1)

    upper = basis(_CONTROL_POINTS)
    system = np.vstack([upper, np.hstack([upper[:, -3:].T, np.zeros((3, 3))])])
    moved = _CONTROL_POINTS + rng.uniform(-max_shift, max_shift, _CONTROL_POINTS.shape)
    weights = np.linalg.solve(system, np.vstack([moved, np.zeros((3, 2))]))
    return lambda points: basis(points) @ weights


def _perturbation(grid: Array, rng: np.random.Generator) -> Array:
    """Small elastic shifts in a few spots of a pixel grid (H, W, 2), as PDC-Net trains with."""
    coarse = 32  # smoothing on a fixed grid makes the shifts independent of the image's size
    noise = rng.uniform(-1, 1, (coarse, coarse, 2))
    smooth = cv2.GaussianBlur(noise, (0, 0), coarse * rng.uniform(0.1, 0.14))
    shifts = smooth * coarse * rng.uniform(1, 1.4)
    field = cv2.resize(shifts, grid.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    spots = np.zeros(grid.shape[:2])
    for _ in range(rng.integers(5, 16)):
        centre, sigma = rng.random(2) * grid.shape[1::-1], rng.integers(3, 11)
        spots += 2 * np.exp(-np.square(grid - centre).sum(axis=-1) / (2 * sigma**2))
    return np.asarray(field * spots.clip(max=1)[..., None])


@dataclass(frozen=True)
class _WarpSettings:
    size: int
    kinds: tuple[Kind, ...]
    strength: float
    frame: float
    """The side of the square whose corners move, as a multiple of `size`."""
    objects: float
    perturb: bool

    def __repr__(self) -> str:
        """Part of the fingerprint that stored runs and baselines hold, so it must not change."""
        return (
            f"_Recipe(size={self.size!r}, kinds={self.kinds!r}, strength={self.strength!r}, "
            f"frame={self.frame!r}, objects={self.objects!r}, perturb={self.perturb!r})"
        )


class _WarpedPairs(GeneratedDataset, ABC):
    """The source is the centre crop of a picture, and the target is the warped picture.

    In training, pixels that leave the source are valid too. Other splits mask them.
    """

    def __init__(
        self, settings: _WarpSettings, split: Split, length: int, is_fixed: bool, seed: int
    ) -> None:
        super().__init__((seed, "warps", split), length)
        self._settings, self._split = settings, split
        self._is_fixed = is_fixed or split != "train"
        self._margin = int(np.ceil(settings.size * (max(1.5, settings.frame) - 1) / 2))
        self.fingerprint = repr((settings, split, self._is_fixed, seed))

    def __getitem__(self, index: int) -> Sample:
        index, settings, margin = range(len(self))[index], self._settings, self._margin
        number = index if self._is_fixed else random.getrandbits(63)
        rng, size = generator(*self._key, number), settings.size
        picture = self._picture(index, size + 2 * margin, rng)

        grid = np.stack(np.meshgrid(*[np.arange(size, dtype=np.float64)] * 2), axis=-1)
        kind = settings.kinds[rng.integers(len(settings.kinds))]
        mapping = _random_mapping(kind, settings.strength, rng)
        centre, half = (size - 1) / 2, settings.frame * (size - 1) / 2
        starts = grid + _perturbation(grid, rng) if settings.perturb else grid
        points = np.nan_to_num(mapping((starts - centre) / half) * half + centre).clip(-1e4, 1e4)
        target, source = _remap(picture, points + margin), picture[margin:-margin, margin:-margin]

        if rng.random() < settings.objects:
            texture = self._picture(int(rng.integers(len(self))), size, rng)
            outline = draw_scene(rng, size, shapes=2).outlines[0]
            shape = np.zeros((size, size), np.uint8)
            cv2.fillPoly(shape, [outline.round().astype(np.int32)], (255,))
            source = np.where(shape[..., None], texture, source)
            object_points = _object_mapping(grid, outline.mean(axis=0), rng)
            is_object = (_remap(shape, object_points) > 127)[..., None]
            target = np.where(is_object, _remap(source, object_points), target)
            points = np.where(is_object, object_points, points)

        allowed = margin if self._split == "train" else 0
        return {
            "image0": Image.fromarray(target),
            "image1": Image.fromarray(source),
            "flow": torch.from_numpy(points - grid).permute(2, 0, 1).float(),
            "valid": torch.from_numpy((np.abs(points - centre) <= centre + allowed).all(axis=-1)),
        }

    @abstractmethod
    def _picture(self, index: int, side: int, rng: np.random.Generator) -> Array: ...


def _remap(picture: Array, points: Array) -> Array:
    x, y = np.moveaxis(points.astype(np.float32), -1, 0)
    return cv2.remap(picture, x, y, cv2.INTER_LINEAR)


def _object_mapping(grid: Array, centre: Array, rng: np.random.Generator) -> Array:
    """The object turns, grows or shrinks, and either moves a little or jumps anywhere."""
    is_near = rng.random() < 0.5
    in_target = centre + rng.uniform(-8, 8, 2) if is_near else rng.random(2) * len(grid)
    matrix = _rotation(np.radians(rng.uniform(-30, 30))) * np.exp(rng.uniform(-0.3, 0.3))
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
        settings = _WarpSettings(size, tuple(kinds), strength, frame, objects, perturb)
        folder = PhotoFolder(root, split)
        self._photos = folder.photos
        self.dropped, self.dropped_examples = folder.dropped, folder.dropped_examples
        super().__init__(settings, split, len(self._photos) * pairs_per_photo, fixed, seed)
        self.holdout_groups = np.tile(np.arange(len(self._photos)), pairs_per_photo)
        self.fingerprint = fingerprint_files(self._photos, self.fingerprint)

    def files_of(self, index: int) -> list[Path]:
        return [self._photos[index % len(self._photos)]]

    def describe(self, index: int) -> str:
        return str(self.files_of(index)[0])

    def _picture(self, index: int, side: int, rng: np.random.Generator) -> Array:
        photo = read_image(self._photos[index % len(self._photos)])
        window = min(photo.size) * rng.uniform(0.7, 1)
        left, top = (rng.random() * (length - window) for length in photo.size)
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
        settings = _WarpSettings(size, tuple(kinds), strength, 1, objects, perturb)
        length = train_samples if split == "train" else eval_samples
        super().__init__(settings, split, length, is_fixed=True, seed=seed)

    def _picture(self, index: int, side: int, rng: np.random.Generator) -> Array:
        return draw_scene(rng, side, shapes=5).image
