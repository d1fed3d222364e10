"""The geometry of detectors' pipelines."""

from dataclasses import dataclass
from random import Random

import numpy as np
from pydantic import PositiveInt

from expframe import Sample
from expframe.data.fields import move_boxes
from expframe.data.geometry import View
from expframe.data.transforms import Geometry, RandomFlip, Resize, random_window
from expframe.utils.constraints import Probability

__all__ = ["RandomFlip", "RandomIoUCrop", "Resize"]


@dataclass
class RandomIoUCrop(Geometry):
    """SSD's random crop. Each attempt draws a mode and a window. A mode either keeps the whole
    image, or sets a minimum IoU of every object with the window. The window must hold the centre
    of an object, if the image has any."""

    min_side: Probability = 0.3
    attempts: PositiveInt = 100

    def view(self, view: View, rng: Random, sample: Sample) -> View:
        boxes = np.asarray(sample.get("boxes", []), np.float64).reshape(-1, 4)
        for _ in range(self.attempts):
            if (min_iou := rng.choice((None, 0.1, 0.3, 0.5, 0.7, 0.9, -1))) is None:
                break
            x, y = (rng.uniform(self.min_side, 1) for _ in range(2))
            if not y / 2 <= x <= y * 2:
                continue
            size = max(1, round(x * view.width)), max(1, round(y * view.height))
            window = random_window(view, rng, *size)
            low, high = np.hsplit(move_boxes(boxes, window.matrix), 2)
            overlaps = (high.clip(0, size) - low.clip(0, size)).prod(axis=1)
            ious = overlaps / ((high - low).prod(axis=1) + size[0] * size[1] - overlaps)
            is_inside = ((low + high > 0) & ((low + high) / 2 < size)).all(axis=1)
            if (ious > min_iou).all() and (is_inside.any() or len(boxes) == 0):
                return window
        return view
