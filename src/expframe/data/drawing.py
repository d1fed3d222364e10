"""Turning images and tensors into pictures for logs and reports."""

import math
from collections.abc import Mapping

import cv2
import numpy as np
import torch
from PIL import Image, ImageDraw

from expframe.data.pixels import AnyImage, LazyImage, is_lazy, pixels_of, size_of

_MAX_SIDE = 4096


def is_picture(value: object) -> bool:
    """False for an input such as a row of features."""
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) in (2, 3)


def drawn_size(size: tuple[int, int], zoom: float = 1, columns: int = 1) -> tuple[int, int]:
    """So many columns of it have at most 4,096 pixels a side, since they are only to be seen."""
    zoom = min(zoom, _MAX_SIDE / columns / max(size))
    return max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom))


def to_picture(image: AnyImage, size: tuple[int, int] | None = None) -> Image.Image:
    """An RGB image of a PIL image or a tensor. Normalised values are rescaled to fit 0..255, and
    of many channels the first three are shown."""
    if size and isinstance(image, LazyImage) and is_lazy(image):
        image = _reduced(image, size[0])
    is_float = isinstance(image, torch.Tensor) and image.is_floating_point()
    pixels = pixels_of(image.float() if is_float else image)  # type: ignore[union-attr]
    pixels = pixels[..., : 3 if pixels.shape[2] >= 3 else 1]
    if pixels.dtype != np.uint8:
        low, high = min(float(pixels.min()), 0), max(float(pixels.max()), 1)
        pixels = (
            np.nan_to_num((pixels - np.float32(low)) * (255 / (high - low)))
            .round()
            .astype(np.uint8)
        )
    if size and size != size_of(pixels):
        how = cv2.INTER_AREA if size[0] < pixels.shape[1] else cv2.INTER_CUBIC
        pixels = np.atleast_3d(cv2.resize(pixels, size, interpolation=how))
    return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).convert("RGB")


def _reduced(image: LazyImage, width: int) -> AnyImage:
    """Decoded no larger than it must be, where its file allows that."""
    step = max(n for n in image.reductions if n == 1 or n * width <= image.width)
    return image if step == 1 else image.decode(step)


def side_by_side(panels: Mapping[str, Image.Image], columns: int) -> Image.Image:
    """The panels in a grid, each under its title."""
    title_height = 16
    width = max(panel.width for panel in panels.values())
    height = max(panel.height for panel in panels.values()) + title_height
    columns = min(columns, len(panels))
    sheet = Image.new("RGB", (width * columns, height * math.ceil(len(panels) / columns)))
    for number, (title, panel) in enumerate(panels.items()):
        left, top = number % columns * width, number // columns * height
        sheet.paste(panel, (left, top + title_height))
        ImageDraw.Draw(sheet).text((left + 3, top + 1), title, "white", font_size=12)
    return sheet
