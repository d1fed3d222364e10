"""The generated scenes as arrays of five 16-bit channels."""

import numpy as np

from expframe.tasks.dense_matching.warps import ShapeFlow
from expframe.tasks.depth.shapes import ShapeDepth
from expframe.tasks.detection.shapes import ShapeBoxes


class _Bands:
    def __getitem__(self, index):
        sample = super().__getitem__(index)
        images = {
            key: np.asarray(x, np.uint16) for key, x in sample.items() if key.startswith("image")
        }
        return sample | {key: 7000 + x[..., [0, 1, 2, 0, 1]] for key, x in images.items()}


class Boxes(_Bands, ShapeBoxes): ...


class Depths(_Bands, ShapeDepth): ...


class Flows(_Bands, ShapeFlow): ...
