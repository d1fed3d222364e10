"""What the readers of all annotation formats share: checking boxes, and making samples."""

import hashlib
import logging
import math
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from expframe import InputError, Sample
from expframe.data.io.decoding import open_image
from expframe.data.io.paths import FileDataset, fingerprint_files
from expframe.errors import abridge
from expframe.utils.problems import reading_on

log = logging.getLogger(__name__)

BadBoxes = Literal["drop", "refuse"]
CORNERS = ("xmin", "ymin", "xmax", "ymax")

_TOLERANCE = 1.0
"""Pixels by which rounding, or counting from 1, may put a box outside its image."""


@dataclass(frozen=True, slots=True)
class Box:
    id: str
    """Where it stands in the annotation file, such as "line 3"."""
    name: str
    corners: tuple[float, ...]
    crowd: bool = False
    difficult: bool = False
    area: float | None = None


@dataclass(frozen=True, slots=True)
class ImageAnnotation:
    image: Path
    image_id: int | str
    source: Path
    """The file that holds its boxes."""
    size: tuple[int, int] | None
    """(width, height), if the annotations state them."""
    boxes: list[Box] = field(default_factory=list)


class DetectionDataset(FileDataset):
    """`categories` maps each class's name to its id in the user's files, in the labels' order."""

    def __init__(
        self,
        entries: Sequence[ImageAnnotation],
        categories: Mapping[str, int],
        classes: Sequence[str] | None,
        bad_boxes: BadBoxes,
    ) -> None:
        self.classes = list(classes or categories)
        if not self.classes:
            raise InputError("The annotations name no class. Check dataset.root.", "dataset.root")
        self._category_ids = [categories.get(name) for name in self.classes]
        self._class_indices = {name: number for number, name in enumerate(self.classes)}
        entries = _with_existing_images(entries)
        self._files = [(entry.image, entry.source) for entry in entries]
        self._image_ids = [entry.image_id for entry in entries]
        self._sizes = [entry.size for entry in entries if entry.size]
        self.aspect_ratios = [width / height for width, height in self._sizes]

        self.dropped: Counter[str] = Counter()
        problems: list[str] = []
        arrays = [self._box_array(entry, problems) for entry in entries]
        with reading_on():
            _report_bad_boxes(problems, self.dropped, bad_boxes)
        # One array: reference counting would make each forked worker copy many small ones.
        self._objects = np.concatenate([np.empty((0, 8)), *arrays])
        if len(self._objects) and self._objects[:, :4].max() <= _TOLERANCE:
            raise InputError(
                f"Every box of {entries[0].source} and its like lies in the first pixel. "
                "Are they shares of the image? Multiply them by its width and height."
            )
        self._starts = np.cumsum([0, *map(len, arrays)])
        labels = hashlib.sha256(self._objects.tobytes() + self._starts.tobytes()).hexdigest()
        self.fingerprint = fingerprint_files((e.image for e in entries), labels, self.classes)

    def __getitem__(self, index: int) -> Sample:
        index = range(len(self))[index]
        path, source = self._files[index]
        image = open_image(path)
        if image.size != self._sizes[index]:
            stated, real = ("x".join(map(str, size)) for size in (self._sizes[index], image.size))
            raise InputError(
                f"{path} is {real} pixels when upright, and {source} says {stated}. Was it resized "
                "or turned after labelling? Restore it, or correct its size and boxes."
            )
        objects = torch.tensor(self._objects[self._starts[index] : self._starts[index + 1]])
        return {
            "image": image,
            "frame": image.size,
            "boxes": objects[:, :4],
            "labels": objects[:, 4].long(),
            "crowd": objects[:, 5].bool(),
            "difficult": objects[:, 6].bool(),
            "areas": objects[:, 7],
            "image_id": self._image_ids[index],
            "category_ids": self._category_ids,
        }

    def _box_array(self, entry: ImageAnnotation, problems: list[str]) -> np.ndarray:
        """A row for each usable box: its corners, label, crowd, difficult and area."""
        rows, size = [], entry.size
        assert size is not None
        for box in entry.boxes:
            if box.name not in self._class_indices:
                with reading_on():
                    raise InputError(
                        f"{entry.source}, {box.id}: the class '{box.name}' is not among the "
                        f"model's ({abridge(self.classes)}). Rename or remove it."
                    )
                continue
            left, top, right, bottom = box.corners
            defect = _defect(box.corners, size)
            if defect or max(-left, -top, right - size[0], bottom - size[1]) > _TOLERANCE:
                corners = ", ".join(f"{value:g}" for value in box.corners)
                where = f"{entry.source}, {box.id} ({entry.image.name})"
                problems.append(f"{where}: {defect or 'partly outside'} [{corners}]")
            if defect:
                self.dropped[f"boxes {defect}"] += 1
                continue
            area = (right - left) * (bottom - top) if box.area is None else box.area
            label = self._class_indices[box.name]
            rows.append([*box.corners, label, box.crowd, box.difficult, area])
        return np.array(rows, np.float64).reshape(-1, 8)


def assign_ids(names: Iterable[str]) -> dict[str, int]:
    """Categories for a format that has only names: sorted, from 1."""
    distinct, first_spellings = sorted(set(names)), dict[str, str]()
    for name in distinct:
        plain = unicodedata.normalize("NFKC", name).casefold().strip(" .\0")
        if (first := first_spellings.setdefault(plain, name)) != name:
            log.warning(
                "%a and %a count as two classes. If they are one, spell them alike.", first, name
            )
    return {name: number for number, name in enumerate(distinct, start=1)}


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


def _defect(corners: Sequence[float], size: tuple[int, int]) -> str | None:
    left, top, right, bottom = corners
    if not all(map(math.isfinite, corners)):
        return "not finite"
    if right < left or bottom < top:
        return "inverted"
    if right == left or bottom == top:
        return "without area"
    if right <= 0 or bottom <= 0 or left >= size[0] or top >= size[1]:
        return "outside the image"
    return None


def _with_existing_images(entries: Sequence[ImageAnnotation]) -> list[ImageAnnotation]:
    """The entries whose image files exist, each with its size filled in."""
    found, missing = [], []
    for entry in entries:
        with reading_on():
            if os.path.isfile(entry.image):  # noqa: PTH113 (Path's raises if the name is too long)
                found.append(replace(entry, size=entry.size or open_image(entry.image).size))
            else:
                missing.append(f"{entry.image} (in {entry.source.name})")
    with reading_on():
        if missing:
            listing = abridge(missing, 20, "\n  ")
            raise InputError(
                f"{len(missing)} of the {len(entries)} labelled images are missing:\n  {listing}\n"
                "Restore them, or remove their annotations."
            )
    return found


def _report_bad_boxes(problems: Sequence[str], dropped: Counter[str], bad_boxes: BadBoxes) -> None:
    if not problems:
        return
    if bad_boxes == "refuse":
        listing = "\n  ".join(problems)
        raise InputError(
            f"Bad boxes:\n  {listing}\nCorrect them, or set dataset.bad_boxes=drop.",
            "dataset.bad_boxes",
        )
    clipped = len(problems) - dropped.total()
    heading = f"Bad boxes: {dropped.total()} dropped, {clipped} clipped for training."
    log.warning("%s\n  %s", heading, abridge(problems, 20, "\n  "))
    if len(problems) > 20:
        log.warning("They are all in run.log; dataset.bad_boxes=refuse shows them all here.")
        log.debug("%s\n  %s", heading, "\n  ".join(problems))
