"""Generated scenes with depth: shapes before a receding floor, in a haze."""

from typing import Annotated

import cv2
import numpy as np
import torch
from PIL import Image
from pydantic import Field, PositiveInt

from expframe import Sample
from expframe.data.io.paths import Split
from expframe.data.synthetic import GeneratedDataset, draw_scene
from expframe.utils.constraints import Probability

_MAX_DEPTH = 10.0
_HAZE = np.array([190, 205, 235])


class ShapeDepth(GeneratedDataset):
    def __init__(
        self,
        split: Split = "train",
        train_samples: PositiveInt = 1024,
        eval_samples: PositiveInt = 128,
        size: Annotated[int, Field(ge=16)] = 64,
        missing: Probability = 0.1,
        seed: int = 0,
    ) -> None:
        length = train_samples if split == "train" else eval_samples
        super().__init__((seed, "shape depth", split), length, size, missing)
        self._size, self._missing = size, missing

    def __getitem__(self, index: int) -> Sample:
        rng, size = self._generator(index), self._size
        scene = draw_scene(rng, size, shapes=3)
        floor = np.linspace(rng.uniform(7, _MAX_DEPTH), rng.uniform(4, 6), size, dtype=np.float32)
        depth = np.repeat(floor[:, None], size, axis=1)
        distances = np.sort(rng.uniform(1, 4, len(scene.outlines)))[::-1]
        for outline, distance in zip(scene.outlines, distances, strict=True):
            cv2.fillPoly(depth, [(outline * 16).round().astype(np.int32)], (distance,), shift=4)
        transmission = np.exp(-depth / 4)[..., None]
        image = (scene.image * transmission + _HAZE * (1 - transmission)).astype(np.uint8)
        depth[rng.random(depth.shape) < self._missing] = 0
        return {
            "image": Image.fromarray(image),
            "depth": torch.from_numpy(depth),
            "max_depth": _MAX_DEPTH,
        }
