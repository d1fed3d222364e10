"""Turning images and tensors into pictures for logs and reports."""

import math
from collections.abc import Mapping

import torch
from PIL import Image, ImageDraw

from expframe.data.pixels import image_tensor


def is_picture(value: object) -> bool:
    """False for an input such as a row of features."""
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) in (2, 3)


def to_picture(image: Image.Image | torch.Tensor) -> Image.Image:
    """An RGB image of a PIL image or a tensor. Normalised values are rescaled to fit 0..255, and
    of many channels the first three are shown."""
    pixels = image_tensor(image).float()
    pixels = pixels[: 3 if len(pixels) >= 3 else 1]
    low, high = min(float(pixels.min()), 0), max(float(pixels.max()), 1)
    scaled = ((pixels - low) / (high - low) * 255).round().byte()
    return Image.fromarray(scaled.expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy())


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
