"""Annotations in labelme's JSON format."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from expframe import InputError
from expframe.tasks.detection.boxes import Box, ImageAnnotation, around, stated_size
from expframe.tasks.detection.label_files import LabelFiles
from expframe.utils.files import parse_json

_WITHOUT_AREA = ("line", "linestrip", "point", "points")
_IGNORED = "__ignore__"  # labelme's name for a region that is no object


@dataclass(eq=False)
class Labelme(LabelFiles):
    """A JSON file for each image, of its name. Each shape becomes the upright box around it, and
    polygons of one label and group are the parts of one object."""

    _suffix = ".json"

    def _parse(self, file: Path) -> ImageAnnotation | None:
        content = parse_json(file, "Save it again.")
        if not isinstance(content, dict) or "shapes" not in content:
            return None
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"), str(file))
        entry, objects = ImageAnnotation(file, file, size), dict[Any, tuple[str, str, list[Any]]]()
        try:
            for number, shape in enumerate(content["shapes"], start=1):
                kind, group = shape.get("shape_type") or "polygon", shape.get("group_id")
                where, name = f"shape {number}", shape["label"]
                if not name.strip():
                    raise ValueError(f"{where} has an empty label")
                if kind in _WITHOUT_AREA or name == _IGNORED:
                    entry.not_boxes.append(f"{file}, {where}")
                    continue
                key = (name, group) if kind == "polygon" and group is not None else number
                *_, points = objects.setdefault(key, (where, name, []))
                points += _outline(shape["points"], kind)
            entry.boxes = [Box(where, name, around(xy)) for where, name, xy in objects.values()]
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"{file} is not in labelme's format ({error!r}). Each of its 'shapes' needs a "
                "'label', and 'points' as pairs of numbers."
            ) from None
        return entry


def _outline(points: list[list[float]], kind: str) -> list[tuple[float, float]]:
    if kind != "circle":
        return [(x, y) for x, y in points]
    (x, y), radius = points[0], math.dist(*points)  # its centre, and a point on its rim
    return [(x - radius, y - radius), (x + radius, y + radius)]
