"""Transforms that keep boxes on their objects."""

import random

import torch
from PIL import Image, ImageOps
from pydantic import PositiveInt
from torch import Tensor
from torchvision.ops import box_iou

from expframe import Sample, SampleTransform
from expframe.data.transforms import Size, height_and_width
from expframe.tasks.detection.frames import boxes_of, frame_of, magnification, with_objects
from expframe.tasks.detection.suppression import Share


class Resize(SampleTransform):
    """To `size`. With `keep_aspect`, as large as fits into it, upright or on its side."""

    def __init__(self, size: Size, keep_aspect: bool = False) -> None:
        self.size, self.keep_aspect = height_and_width(size)[::-1], keep_aspect

    def __call__(self, sample: Sample) -> Sample:
        image, size = sample["image"], self.size
        if self.keep_aspect:
            scale = min(min(size) / min(image.size), max(size) / max(image.size))
            size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        resized = image.resize(size, Image.Resampling.BILINEAR)
        return sample | {"image": resized, "frame": frame_of(sample)}


class RandomFlip(SampleTransform):
    """The arguments are probabilities."""

    def __init__(self, horizontal: Share = 0.5, vertical: Share = 0) -> None:
        self.horizontal, self.vertical = horizontal, vertical

    def __call__(self, sample: Sample) -> Sample:
        image, (width, height) = sample["image"], frame_of(sample)
        left, top, right, bottom = boxes_of(sample).unbind(dim=1)
        if random.random() < self.horizontal:
            image, left, right = ImageOps.mirror(image), width - right, width - left
        if random.random() < self.vertical:
            image, top, bottom = ImageOps.flip(image), height - bottom, height - top
        return sample | {"image": image, "boxes": torch.stack([left, top, right, bottom], dim=1)}


class RandomIoUCrop(SampleTransform):
    """SSD's crop. It draws a mode and a window until they fit: a mode leaves the image as it is,
    or asks every object for a least overlap with the window, or for none. Objects whose centres
    are in the window stay, and there must be one unless the image has none."""

    _MODES = (None, 0.1, 0.3, 0.5, 0.7, 0.9, -1)

    def __init__(self, min_side: Share = 0.3, attempts: PositiveInt = 100) -> None:
        self.min_side, self.attempts = min_side, attempts

    def __call__(self, sample: Sample) -> Sample:
        boxes = boxes_of(sample) * magnification(sample)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        for _ in range(self.attempts):
            if (min_iou := random.choice(self._MODES)) is None:
                break
            window = self._window(*sample["image"].size)
            if window is None or not (box_iou(boxes, window[None]) > min_iou).all():
                continue
            inside = ((centres > window[:2]) & (centres < window[2:])).all(dim=1)
            if inside.any() or len(boxes) == 0:
                image = sample["image"].crop(window.int().tolist())
                low, high = window[:2].repeat(2), window[2:].repeat(2)
                cropped = {
                    "image": image,
                    "frame": image.size,
                    "boxes": boxes.clamp(low, high) - low,
                }
                return with_objects(sample | cropped, inside)
        return sample

    def _window(self, width: int, height: int) -> Tensor | None:
        across, down = (random.uniform(self.min_side, 1) for _ in range(2))
        if not down / 2 <= across <= down * 2:
            return None
        wide, high = max(1, round(across * width)), max(1, round(down * height))
        left, top = random.randint(0, width - wide), random.randint(0, height - high)
        return torch.tensor([left, top, left + wide, top + high], dtype=torch.float64)
