"""Matches as lines between two images."""

import numpy as np
from PIL import Image, ImageDraw

from expframe.tasks.sparse_matching.geometry import Array

_LEAST_HEIGHT = 256
_MOST_LINES = 200


def draw_matches(
    images: tuple[Image.Image, Image.Image],
    keypoints: tuple[Array, Array],
    matches: Array,
    is_right: Array | None,
) -> Image.Image:
    """Right matches are green, wrong ones red, and those that cannot be judged yellow."""
    first, second = images
    sheet = Image.new("RGB", (first.width + second.width, max(first.height, second.height)))
    sheet.paste(first)
    sheet.paste(second, (first.width, 0))
    zoom = max(1, _LEAST_HEIGHT // sheet.height)
    sheet = sheet.resize((sheet.width * zoom, sheet.height * zoom))
    left, right = (keypoints[0] + 0.5) * zoom, (keypoints[1] + (first.width + 0.5, 0.5)) * zoom
    pen = ImageDraw.Draw(sheet)
    for x, y in [*left, *right]:
        pen.circle((x, y), 1, fill="deepskyblue")
    for n in np.unique(
        np.linspace(0, len(matches) - 1, min(len(matches), _MOST_LINES)).astype(int)
    ):
        colour = "yellow" if is_right is None else "lime" if is_right[n] else "red"
        pen.line([*left[matches[n, 0]], *right[matches[n, 1]]], fill=colour)
    text = f"{len(matches)} matches" + ("" if is_right is None else f", {is_right.sum()} right")
    pen.text((4, 2), text, "white", font_size=14, stroke_width=2, stroke_fill="black")
    return sheet
