"""Boxes drawn on their image."""

from collections.abc import Sequence

from PIL import Image, ImageColor, ImageDraw

from expframe import Sample
from expframe.data.drawing import to_picture
from expframe.tasks.detection.frames import boxes_of, frame_of
from expframe.tasks.detection.suppression import Detections

_LEAST_SIDE = 256


def draw_boxes(
    sample: Sample, found: Detections | None, classes: Sequence[str], min_score: float
) -> Image.Image:
    """Detections in their class's colour; beside them, true boxes are thin and white."""
    width, height = frame_of(sample)
    zoom = max(1, _LEAST_SIDE // max(width, height))
    picture = to_picture(sample["image"]).resize((width * zoom, height * zoom))
    pen, unit = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 400))

    def mark(box: list[float], label: int, text: str) -> None:
        colour = ImageColor.getrgb(f"hsv({round(label * 137.5) % 360},55%,100%)")
        pen.rectangle(box, outline=colour, width=unit)
        corner, size = (max(box[0], 0) + unit, max(box[1], 0)), 7 + 2 * unit
        pen.rectangle(pen.textbbox(corner, text, font_size=size), fill=colour)
        pen.text(corner, text, "black", font_size=size)

    if "boxes" in sample:
        boxes = (boxes_of(sample) * zoom).tolist()
        for box, label in zip(boxes, map(int, sample["labels"]), strict=True):
            if found is None:
                mark(box, label, classes[label])
            else:
                pen.rectangle(box, outline="white")
    if found is not None:
        columns = (
            t.flip(0).tolist() for t in (found["boxes"] * zoom, found["labels"], found["scores"])
        )
        for box, label, score in zip(*columns, strict=True):
            if score >= min_score:
                mark(box, label, f"{classes[label]} {score:.0%}")
    return picture
