"""Pairs made by warping one picture twice: a photo, or a generated scene."""

import random
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import Image
from pydantic import Field, PositiveInt

from expframe import Sample
from expframe.data.image_pairs import list_photos
from expframe.data.images import read_image
from expframe.data.listings import Split, fingerprint_files
from expframe.data.scenes import draw_scene
from expframe.data.transforms import Size, height_and_width
from expframe.seeding import generator
from expframe.tasks.sparse_matching.views import Viewer

Difficulty = Annotated[float, Field(ge=0, le=0.95)]
Degrees = Annotated[float, Field(ge=0, le=180)]
Views = Annotated[int, Field(ge=2)]


class _WarpedPairs(ABC):
    """With `views`, a picture has that many fixed ones, whose features the cache then holds, and a
    sample is one of them with another at random. Without, training draws new views every time."""

    def __init__(
        self,
        key: tuple[int | str, ...],
        pictures: int,
        views: int | None,
        viewer: Viewer,
        size: Size,
        keypoints: int,
    ) -> None:
        self._key, self._pictures, self._viewer = key, pictures, viewer
        self._views = views or (None if "train" in key else 2)
        self._size, self._keypoints = height_and_width(size), keypoints
        self.holdout_groups = np.arange(len(self)) % max(1, pictures)
        self.fingerprint = repr((key, views, viewer, self._size, keypoints))

    def __len__(self) -> int:
        return self._pictures * (self._views or 1)

    def __getitem__(self, index: int) -> Sample:
        view, number = divmod(range(len(self))[index], self._pictures)
        if self._views is None:
            views = [random.getrandbits(63) for _ in range(2)]
        else:
            views = [view, (view + random.randrange(1, self._views)) % self._views]
        picture = self._picture(number)
        short, long = sorted(self._size)  # a view lies as its picture does
        size = (long, short) if picture.width >= picture.height else (short, long)
        grey = np.asarray(picture.convert("L"))
        (image0, to_first), (image1, to_second) = (
            self._viewer(grey, size, generator(*self._key, number, own)) for own in views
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
        self._photos, viewer = (
            list_photos(root, split),
            Viewer(difficulty, max_degrees, photometric),
        )
        views = views if split == "train" else 2
        super().__init__((seed, split), len(self._photos), views, viewer, size, keypoints)
        self.fingerprint = fingerprint_files(self._photos, self.fingerprint)

    def describe(self, index: int) -> str:
        return str(self._photos[index % len(self._photos)])

    def _picture(self, number: int) -> Image.Image:
        return read_image(self._photos[number])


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
        viewer = Viewer(difficulty=0.6, max_degrees=30, photometric=True)
        super().__init__((seed, "shape pairs", split), scenes, views, viewer, size, keypoints)

    def _picture(self, number: int) -> Image.Image:
        scene = draw_scene(generator(*self._key, number), self._size[0] * 3 // 2, shapes=12)
        return Image.fromarray(scene.image)
