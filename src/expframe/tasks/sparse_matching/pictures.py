"""Matches as lines between two images."""

import numpy as np
from PIL import Image, ImageDraw

from expframe.tasks.sparse_matching.geometry import Array

_MIN_HEIGHT = 256
_MAX_LINES = 200


def draw_matches(
    images: tuple[Image.Image, Image.Image],
    keypoints: tuple[Array, Array],
    matches: Array,
    is_inlier: Array | None,
) -> Image.Image:
    """Inliers are green and outliers red. Without a true geometry, matches are yellow."""
    first, second = images
    sheet = Image.new("RGB", (first.width + second.width, max(first.height, second.height)))
    sheet.paste(first)
    sheet.paste(second, (first.width, 0))
    zoom = max(1, _MIN_HEIGHT // sheet.height)
    sheet = sheet.resize((sheet.width * zoom, sheet.height * zoom))
    left, right = (keypoints[0] + 0.5) * zoom, (keypoints[1] + (first.width + 0.5, 0.5)) * zoom
    draw = ImageDraw.Draw(sheet)
    for x, y in [*left, *right]:
        draw.circle((x, y), 1, fill="deepskyblue")
    shown = np.linspace(0, len(matches) - 1, min(len(matches), _MAX_LINES)).astype(int)
    for n in np.unique(shown):
        colour = "yellow" if is_inlier is None else "lime" if is_inlier[n] else "red"
        draw.line([*left[matches[n, 0]], *right[matches[n, 1]]], fill=colour)
    text = f"{len(matches)} matches" + ("" if is_inlier is None else f", {is_inlier.sum()} right")
    draw.text((4, 2), text, "white", font_size=14, stroke_width=2, stroke_fill="black")
    return sheet
