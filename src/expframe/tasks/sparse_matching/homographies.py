"""Pairs made by warping a photo or a generated scene twice."""

import functools
import random
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from PIL import Image
from pydantic import Field, PositiveInt

from expframe import Sample
from expframe.data.io.decoding import open_image
from expframe.data.io.image_pairs import SQUARE_CORNERS, PhotoFolder
from expframe.data.io.paths import Split, fingerprint_files
from expframe.data.pixels import LazyImage
from expframe.data.posed.cameras import Array
from expframe.data.synthetic import GeneratedDataset, draw_scene
from expframe.data.transforms import Size, height_and_width
from expframe.utils.seeding import generator

Difficulty = Annotated[float, Field(ge=0, le=0.95)]
Degrees = Annotated[float, Field(ge=0, le=180)]
Views = Annotated[int, Field(ge=2)]


@dataclass(frozen=True)
class RandomView:
    """A random homography and photometric changes, as in LightGlue's pre-training."""

    difficulty: float
    """A corner moves inward by up to this share of half a side."""
    max_degrees: float
    photometric: bool

    def __repr__(self) -> str:
        """Part of the fingerprint that stored runs and baselines hold, so it must not change."""
        return (
            f"Viewer(difficulty={self.difficulty!r}, max_degrees={self.max_degrees!r}, "
            f"photometric={self.photometric!r})"
        )

    def __call__(
        self, photo: Image.Image, size: tuple[int, int], key: tuple[int | str, ...]
    ) -> tuple[Image.Image, Array]:
        """A grey view of (width, height), and the homography from the `photo` to it. The view is
        drawn when its pixels are needed, which is never if its features are cached."""
        half, rng = (np.array(photo.size) - 1) / 2, generator(*key)
        window = (self._random_window(half, rng) + half).astype(np.float32)
        frame = ((SQUARE_CORNERS + 1) / 2 * (np.array(size) - 1)).astype(np.float32)
        homography = cv2.getPerspectiveTransform(window, frame)

        @functools.cache
        def draw(_: int) -> Array:
            grey = np.asarray(photo.convert("L"))
            if (downscale := np.sqrt(cv2.contourArea(window) / np.prod(size))) > 1.5:
                grey = cv2.GaussianBlur(grey, (0, 0), downscale / 2)  # against aliasing
            view = cv2.warpPerspective(grey, homography, size, borderMode=cv2.BORDER_REPLICATE)
            return (_augment(view, rng) if self.photometric else view)[..., None]

        view = LazyImage(size, 1, draw)
        if isinstance(photo, LazyImage) and photo.cache_key:
            view.identity = photo.cache_key, self, size, key, np.__version__
        return view, homography

    def _random_window(self, half: Array, rng: np.random.Generator) -> Array:
        """The corners of a convex quadrilateral inside the photo, relative to its centre."""
        while True:
            corners = SQUARE_CORNERS * (1 - self.difficulty * rng.random((4, 2))) * half
            if cv2.isContourConvex(corners.astype(np.float32)) or not half.all():
                break
        angle = np.radians(rng.uniform(-self.max_degrees, self.max_degrees))
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        corners = (corners - corners.mean(axis=0)) @ rotation
        corners /= max(1, (np.abs(corners) / np.maximum(half, 1)).max())
        low, high = -half - corners.min(axis=0), half - corners.max(axis=0)
        return np.asarray(corners + self.difficulty * (low + rng.random(2) * (high - low)))


def _augment(view: Array, rng: np.random.Generator) -> Array:
    if rng.random() < 0.2:
        view = cv2.createCLAHE(rng.uniform(1, 4)).apply(view)
    image: Array = view.astype(np.float32) / 255
    if rng.random() < 0.3:
        image **= np.exp(rng.uniform(-0.6, 0.6))
    if rng.random() < 0.5:
        image = image * rng.uniform(0.6, 1.2) - rng.uniform(0, 0.15)
    if rng.random() < 0.2:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 2))
    if rng.random() < 0.1:
        motion_blur = np.zeros((7, 7), np.float32)
        x, y = map(int, rng.integers(7, size=2))
        cv2.line(motion_blur, (x, y), (6 - x, 6 - y), (1,))
        image = cv2.filter2D(image, -1, motion_blur / motion_blur.sum())
    if rng.random() < 0.3:
        image = image + rng.uniform(0, 0.04) * rng.standard_normal(image.shape, np.float32)
    view = (image * 255).clip(0, 255).round().astype(np.uint8)
    if rng.random() < 0.2:
        _, jpeg = cv2.imencode(".jpg", view, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(10, 70))])
        view = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))
    return view


class _WarpedPairs(GeneratedDataset, ABC):
    """With `views`, each picture has that many fixed views, whose features can be cached, and a
    sample pairs one of them with a random other. Without, training draws new views every time."""

    def __init__(
        self,
        key: tuple[int | str, ...],
        pictures: int,
        views: int | None,
        random_view: RandomView,
        size: Size,
        keypoints: int,
    ) -> None:
        self._pictures, self._random_view = pictures, random_view
        self._views = views or (None if "train" in key else 2)
        super().__init__(key, pictures * (self._views or 1))
        self._size, self._keypoints = height_and_width(size), keypoints
        self.holdout_groups = np.arange(len(self)) % max(1, pictures)
        self.fingerprint = repr((key, views, random_view, self._size, keypoints))

    def __getitem__(self, index: int) -> Sample:
        view, number = divmod(range(len(self))[index], self._pictures)
        if self._views is None:
            views = [random.getrandbits(63) for _ in range(2)]
        else:
            views = [view, (view + random.randrange(1, self._views)) % self._views]
        picture = self._picture(number)
        short, long = sorted(self._size)  # a view is portrait if its picture is
        size = (long, short) if picture.width >= picture.height else (short, long)
        (image0, to_first), (image1, to_second) = (
            self._random_view(picture, size, (*self._key, number, view)) for view in views
        )
        return {
            "image0": image0,
            "image1": image1,
            "homography": to_second @ np.linalg.inv(to_first),
            "keypoints": self._keypoints,
            "is_transient": self._views is None,
        }

    @abstractmethod
    def _picture(self, number: int) -> Image.Image: ...


class Homographies(_WarpedPairs):
    """Any folder of photos: `root/train` and `root/val`, or one of which a tenth is held out."""

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        size: Size = (480, 640),
        keypoints: PositiveInt = 512,
        views: Views | None = None,
        difficulty: Difficulty = 0.7,
        max_degrees: Degrees = 31.5,
        photometric: bool = True,
        seed: int = 0,
    ) -> None:
        folder = PhotoFolder(root, split)
        self._photos = folder.photos
        self.dropped, self.dropped_examples = folder.dropped, folder.dropped_examples
        random_view = RandomView(difficulty, max_degrees, photometric)
        views = views if split == "train" else 2
        super().__init__((seed, split), len(self._photos), views, random_view, size, keypoints)
        self.fingerprint = fingerprint_files(self._photos, self.fingerprint)

    def files_of(self, index: int) -> list[Path]:
        return [self._photos[index % len(self._photos)]]

    def describe(self, index: int) -> str:
        return str(self.files_of(index)[0])

    def _picture(self, number: int) -> Image.Image:
        return open_image(self._photos[number])


class ShapePairs(_WarpedPairs):
    def __init__(
        self,
        split: Split = "train",
        train_scenes: PositiveInt = 128,
        eval_scenes: PositiveInt = 16,
        size: Annotated[int, Field(ge=16)] = 96,
        keypoints: PositiveInt = 96,
        views: Views | None = 4,
        seed: int = 0,
    ) -> None:
        scenes, views = (train_scenes, views) if split == "train" else (eval_scenes, 2)
        random_view = RandomView(difficulty=0.6, max_degrees=30, photometric=True)
        super().__init__((seed, "shape pairs", split), scenes, views, random_view, size, keypoints)

    def _picture(self, number: int) -> Image.Image:
        scene = draw_scene(self._generator(number), self._size[0] * 3 // 2, shapes=12)
        return Image.fromarray(scene.image)
