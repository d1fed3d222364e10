"""Generated scenes with one shape each, labelled by its kind."""

from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, PositiveInt

from expframe import Sample
from expframe.data.listings import Split
from expframe.data.scenes import SHAPES, draw_scene
from expframe.seeding import generator


class Shapes:
    def __init__(
        self,
        split: Split = "train",
        train_samples: PositiveInt = 4096,
        eval_samples: PositiveInt = 512,
        size: Annotated[int, Field(ge=8)] = 32,
        seed: int = 0,
    ) -> None:
        self.classes = list(SHAPES)
        self._key, self._size = (seed, "shapes", split), size
        self._length = train_samples if split == "train" else eval_samples
        self.fingerprint = f"{self._key} {size}"

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Sample:
        pixels, label = self._scene(range(self._length)[index])
        return {"image": Image.fromarray(pixels), "label": label}

    def read_stacked(self, indices: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
        images, labels = zip(*map(self._scene, indices.tolist()), strict=True)
        return {"image": np.stack(images).transpose(0, 3, 1, 2), "label": np.array(labels)}

    def _scene(self, index: int) -> tuple[NDArray[np.uint8], int]:
        scene = draw_scene(generator(*self._key, index), self._size)
        return scene.image, scene.kinds[0]

    @cached_property
    def labels(self) -> list[int]:
        return [self[index]["label"] for index in range(self._length)]
