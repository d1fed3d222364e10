"""Matches as lines between two images."""

import numpy as np
from PIL import Image, ImageDraw

from expframe.data.drawing import drawn_size, to_picture
from expframe.data.posed.cameras import Array
from expframe.errors import InputError
from expframe.interfaces.task import Sample
from expframe.matching.geometry import MatchedPoints, view_size

_MIN_HEIGHT = 256
_MAX_LINES = 200


def picture_of(sample: Sample, side: int) -> Image.Image:
    """Grey where the sample has only the image's features."""
    if (image := sample.get(f"image{side}")) is not None:
        is_plain = isinstance(image, Image.Image) and getattr(image, "channels", 3) in (1, 3)
        return image if is_plain else to_picture(image)
    if f"features{side}" not in sample:
        raise InputError(f"A sample needs 'image{side}', and this one has {', '.join(sample)}.")
    return Image.new("RGB", view_size(sample, side), "dimgray")


def draw_matches(
    sample: Sample,
    matches: MatchedPoints,
    is_right: Array | None,
    keypoints: tuple[Array, Array] | None = None,
) -> Image.Image:
    """Right matches are green and wrong ones red. Without a true geometry, they are yellow."""
    first, second = picture_of(sample, 0), picture_of(sample, 1)
    size = first.width + second.width, max(first.height, second.height)
    sheet = Image.new("RGB", drawn_size(size, max(1, _MIN_HEIGHT // size[1])))
    zoom = max(sheet.size) / max(size)
    for left_edge, view in ((0, first), (round(first.width * zoom), second)):
        sheet.paste(to_picture(view, drawn_size(view.size, zoom)), (left_edge, 0))

    def on_sheet(points0: Array, points1: Array) -> tuple[Array, Array]:
        return (points0 + 0.5) * zoom, (points1 + np.array([first.width + 0.5, 0.5])) * zoom

    draw, (left, right) = ImageDraw.Draw(sheet), on_sheet(matches.points0, matches.points1)
    if keypoints is not None:
        for x, y in np.concatenate(on_sheet(*keypoints)):
            draw.circle((x, y), 1, fill="deepskyblue")
    shown = np.linspace(0, len(matches) - 1, min(len(matches), _MAX_LINES)).astype(int)
    for n in np.unique(shown):
        colour = "yellow" if is_right is None else "lime" if is_right[n] else "red"
        draw.line([*left[n], *right[n]], fill=colour)
    text = f"{len(matches)} matches" + ("" if is_right is None else f", {is_right.sum()} right")
    draw.text((4, 2), text, "white", font_size=14, stroke_width=2, stroke_fill="black")
    return sheet
