"""Depth in false colour."""

from typing import Literal

import cv2
import torch
from PIL import Image
from torch import Tensor

from expframe.data.drawing import drawn_size, side_by_side, to_picture
from expframe.data.pixels import size_of
from expframe.models.layers import resize_map

Colormap = Literal["rainbow", "plasma", "magma", "bone"]

_MAX_ERROR = 0.5


def draw_depth(
    image: Image.Image | Tensor,
    target: Tensor | None,
    prediction: Tensor | None,
    colormap: Colormap,
    max_depth: float | None,
) -> Image.Image:
    """Target and prediction share a scale, up to `max_depth` or else their largest value."""
    zoom = max(1, 160 // size_of(image)[0])  # room for the titles
    picture = to_picture(image, size := drawn_size(size_of(image), zoom, columns=2))
    maps = {}
    if target is not None:
        maps["target"] = target
    if prediction is not None:
        shape = picture.size[::-1] if target is None else target.shape
        maps["prediction"] = resize_map(prediction, shape)
    far = max_depth or max((float(depth.max()) for depth in maps.values()), default=1) or 1
    panels = {
        f"{name}, 0 to {far:.3g} m": _apply_colormap(depth / far, depth > 0, colormap)
        for name, depth in maps.items()
    }
    if target is not None and prediction is not None:
        error = (maps["prediction"] - target).abs() / target / _MAX_ERROR
        panels[f"error, 0 to {_MAX_ERROR:.0%}"] = _apply_colormap(error, target > 0, colormap)
    panels = {"image": picture, **panels}
    return side_by_side({t: p.resize(size, Image.Resampling.NEAREST) for t, p in panels.items()}, 2)


def _apply_colormap(values: Tensor, valid: Tensor, colormap: Colormap) -> Image.Image:
    levels = (values.where(valid, 0).clamp(0, 1) * 255).to(torch.uint8).numpy()
    colours = cv2.applyColorMap(levels, getattr(cv2, f"COLORMAP_{colormap.upper()}"))
    return Image.fromarray(colours[..., ::-1] * valid.numpy()[..., None])
