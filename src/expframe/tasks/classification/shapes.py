"""Generated scenes with one shape each, labelled by its kind."""

from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, PositiveInt

from expframe import Sample
from expframe.data.io.paths import Split
from expframe.data.synthetic import SHAPES, GeneratedDataset, draw_scene


class Shapes(GeneratedDataset):
    def __init__(
        self,
        split: Split = "train",
        train_samples: PositiveInt = 4096,
        eval_samples: PositiveInt = 512,
        size: Annotated[int, Field(ge=8)] = 32,
        seed: int = 0,
    ) -> None:
        length = train_samples if split == "train" else eval_samples
        super().__init__((seed, "shapes", split), length, size)
        self.classes, self._size = list(SHAPES), size

    def __getitem__(self, index: int) -> Sample:
        scene = draw_scene(self._generator(index), self._size)
        return {"image": Image.fromarray(scene.image), "label": scene.kinds[0]}

    def read_stacked(self, indices: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
        scenes = [draw_scene(self._generator(index), self._size) for index in indices.tolist()]
        images = np.stack([scene.image for scene in scenes]).transpose(0, 3, 1, 2)
        return {"image": images, "label": np.array([scene.kinds[0] for scene in scenes])}

    @cached_property
    def labels(self) -> list[int]:
        return [self[index]["label"] for index in range(len(self))]
