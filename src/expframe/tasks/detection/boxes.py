"""An image's boxes as an annotation file states them, and what can be wrong with one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from expframe import InputError

Corners = tuple[float, ...]

WITHOUT_AREA, PARTLY_OUTSIDE = "without area", "partly outside"
TOLERANCE = 1.0
"""Pixels by which rounding, or counting from 1, may put a box outside its image."""


@dataclass(frozen=True, slots=True)
class Box:
    id: str
    """Where it stands in the annotation file, such as "line 3"."""
    name: str
    corners: Corners
    crowd: bool = False
    difficult: bool = False
    area: float | None = None


@dataclass(slots=True)
class ImageAnnotation:
    image: Path
    source: Path
    """The file that holds its boxes."""
    size: tuple[int, int] | None = None
    """(width, height), if the annotations state them."""
    image_id: int | str | None = None
    boxes: list[Box] = field(default_factory=list)
    not_boxes: list[str] = field(default_factory=list)
    """Where it has labels that make no box, such as points."""
    in_shares: bool = False
    """Whether corners are shares of the image's sides, and not pixels."""


@dataclass(frozen=True)
class BoxTable:
    """A split's boxes as columns, in the order of their images."""

    owners: NDArray[np.integer]  # positions among the split's `ImageAnnotation`s
    kinds: NDArray[np.integer]  # positions in `names`
    values: NDArray[np.float64]  # corners, room for the label, crowd, difficult, the area or NaN
    names: Sequence[str]
    id_of: Callable[[int], str]

    @classmethod
    def of(cls, entries: Sequence[ImageAnnotation]) -> "BoxTable":
        boxes, names = [box for entry in entries for box in entry.boxes], dict[str, int]()
        kinds = np.array([names.setdefault(box.name, len(names)) for box in boxes], np.int64)
        rows = [(*b.corners, 0, b.crowd, b.difficult, b.area) for b in boxes]
        owners = np.repeat(np.arange(len(entries)), [len(entry.boxes) for entry in entries])
        values = np.array(rows, np.float64).reshape(-1, 8)
        return cls(owners, kinds, values, list(names), lambda row: boxes[row].id)


def to_number(text: object, where: str) -> float:
    """`float` that also reads a decimal comma, and names `where` in its error."""
    try:
        return float(str(text).replace(",", "."))
    except ValueError:
        raise InputError(f"{where}: {text!r} is not a number. Correct it.") from None


def stated_size(width: object, height: object, where: str) -> tuple[int, int] | None:
    """(width, height), or None where a labelling tool wrote 0 or nothing."""
    columns, rows = (to_number(side or 0, where) for side in (width, height))
    return (round(columns), round(rows)) if 1 <= columns < math.inf > rows >= 1 else None


def around(points: Sequence[float] | Sequence[Sequence[float]]) -> Corners:
    """The upright box around points, given as x and y in turn."""
    array = np.array(points, np.float64).reshape(-1, 2)
    return (*array.min(axis=0).tolist(), *array.max(axis=0).tolist())


def turned(corners: Corners, degrees: float) -> Corners:
    """The upright box around one that is turned about its centre."""
    left, top, right, bottom = corners
    width, height = right - left, bottom - top
    if not degrees or width <= 0 or height <= 0:  # a defect must stay one
        return corners
    angle = math.radians(degrees) if math.isfinite(degrees) else math.nan
    cos, sin = (round(abs(function(angle)), 12) for function in (math.cos, math.sin))
    wider, higher = (width * cos + height * sin - width), (width * sin + height * cos - height)
    return left - wider / 2, top - higher / 2, right + wider / 2, bottom + higher / 2


def are_plainly_sound(corners: NDArray[np.float64], sizes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Inside their images and with an area, so that `defect_of` need not look at each."""
    near, far = corners[:, :2], corners[:, 2:]
    return np.asarray(((near >= 0) & (near < far) & (far <= sizes)).all(axis=1))


def defect_of(corners: Corners, size: tuple[int, int]) -> str | None:
    left, top, right, bottom = corners
    if not all(map(math.isfinite, corners)):
        return "not finite"
    if right < left or bottom < top:
        return "inverted"
    if right == left or bottom == top:
        return WITHOUT_AREA
    if right <= 0 or bottom <= 0 or left >= size[0] or top >= size[1]:
        return "outside the image"
    is_inside = max(-left, -top, right - size[0], bottom - size[1]) <= TOLERANCE
    return None if is_inside else PARTLY_OUTSIDE
