"""Transforms that keep boxes on their objects."""

import random

import torch
from PIL import Image, ImageOps
from pydantic import PositiveInt
from torch import Tensor
from torchvision.ops import box_iou

from expframe import Sample, SampleTransform
from expframe.data.transforms import Size, height_and_width
from expframe.tasks.detection.samples import box_scale, boxes_of, frame_of, select_objects
from expframe.utils.constraints import Probability


class Resize(SampleTransform):
    """Resizes to `size`. With `keep_aspect`, the long and short sides fit those of `size`."""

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

    def __init__(self, horizontal: Probability = 0.5, vertical: Probability = 0) -> None:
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
    """SSD's random crop. Each attempt draws a mode and a window. A mode either keeps the whole
    image, or sets a minimum IoU of every object with the window. The crop keeps the objects whose
    centres it contains, and must keep one if the image has any."""

    _MODES = (None, 0.1, 0.3, 0.5, 0.7, 0.9, -1)

    def __init__(self, min_side: Probability = 0.3, attempts: PositiveInt = 100) -> None:
        self.min_side, self.attempts = min_side, attempts

    def __call__(self, sample: Sample) -> Sample:
        boxes = boxes_of(sample) * box_scale(sample)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        for _ in range(self.attempts):
            if (min_iou := random.choice(self._MODES)) is None:
                break
            window = self._random_window(*sample["image"].size)
            if window is None or not (box_iou(boxes, window[None]) > min_iou).all():
                continue
            inside = ((centres > window[:2]) & (centres < window[2:])).all(dim=1)
            if inside.any() or len(boxes) == 0:
                image = sample["image"].crop(window.int().tolist())
                low, high = window[:2].repeat(2), window[2:].repeat(2)
                clipped = boxes.clamp(low, high) - low
                cropped = {"image": image, "frame": image.size, "boxes": clipped}

                return select_objects(sample | cropped, inside)
        return sample

    def _random_window(self, width: int, height: int) -> Tensor | None:
        scale_x, scale_y = (random.uniform(self.min_side, 1) for _ in range(2))
        if not scale_y / 2 <= scale_x <= scale_y * 2:
            return None
        crop_width, crop_height = max(1, round(scale_x * width)), max(1, round(scale_y * height))
        left, top = random.randint(0, width - crop_width), random.randint(0, height - crop_height)
        return torch.tensor([left, top, left + crop_width, top + crop_height], dtype=torch.float64)
