"""Generated scenes with a box around each shape."""

from typing import Annotated

import numpy as np
import torch
from PIL import Image
from pydantic import Field, NonNegativeInt, PositiveInt

from expframe import Sample
from expframe.data.io.paths import Split
from expframe.data.synthetic import SHAPES, GeneratedDataset, draw_scene


class ShapeBoxes(GeneratedDataset):
    def __init__(
        self,
        split: Split = "train",
        train_samples: PositiveInt = 1024,
        eval_samples: PositiveInt = 128,
        size: Annotated[int, Field(ge=16)] = 64,
        min_shapes: NonNegativeInt = 0,
        max_shapes: PositiveInt = 3,
        seed: int = 0,
    ) -> None:
        if min_shapes > max_shapes:
            raise ValueError("min_shapes is above max_shapes.")
        self.classes, self._size, self._counts = list(SHAPES), size, (min_shapes, max_shapes + 1)
        length = train_samples if split == "train" else eval_samples
        super().__init__((seed, "shape boxes", split), length, size, self._counts)

    def __getitem__(self, index: int) -> Sample:
        rng = self._generator(index)
        scene = draw_scene(rng, self._size, int(rng.integers(*self._counts)))
        # Outlines count from the first pixel's centre, and boxes from its corner.
        boxes = np.array([[*o.min(axis=0), *o.max(axis=0)] for o in scene.outlines]) + 0.5
        return {
            "image": Image.fromarray(scene.image),
            "frame": (self._size, self._size),
            "boxes": torch.from_numpy(boxes.reshape(-1, 4).clip(0, self._size)),
            "labels": torch.tensor(scene.kinds, dtype=torch.long),
        }
