"""Boxes drawn on their image."""

from collections.abc import Sequence

from PIL import Image, ImageColor, ImageDraw

from expframe import Sample
from expframe.data.drawing import drawn_size, to_picture
from expframe.data.pixels import size_of
from expframe.tasks.detection.samples import boxes_of
from expframe.tasks.detection.suppression import Detections

_MIN_SIDE = 256


def draw_boxes(
    sample: Sample, detections: Detections | None, classes: Sequence[str], min_score: float
) -> Image.Image:
    """Detections are in their class's colour, and true boxes beside them thin and white."""
    size = size_of(sample["image"])
    picture = to_picture(sample["image"], drawn_size(size, max(1, _MIN_SIDE // max(size))))
    zoom = max(picture.size) / max(size)
    draw, thickness = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 250))

    def draw_labelled(box: list[float], label: int, text: str) -> None:
        colour = ImageColor.getrgb(f"hsv({round(label * 137.5) % 360},55%,100%)")
        draw.rectangle(box, outline=colour, width=thickness)
        corner, size = (max(box[0], 0) + thickness, max(box[1], 0)), 7 + 2 * thickness
        draw.rectangle(draw.textbbox(corner, text, font_size=size), fill=colour)
        draw.text(corner, text, "black", font_size=size)

    if "boxes" in sample:
        boxes = (boxes_of(sample) * zoom).tolist()
        for box, label in zip(boxes, map(int, sample["labels"]), strict=True):
            if detections is None:
                draw_labelled(box, label, classes[label])
            else:
                draw.rectangle(box, outline="white")
    if detections is not None:
        columns = (detections["boxes"] * zoom, detections["labels"], detections["scores"])
        for box, label, score in zip(*(c.flip(0).tolist() for c in columns), strict=True):
            if score >= min_score:
                draw_labelled(box, label, f"{classes[label]} {score:.0%}")
    return picture
