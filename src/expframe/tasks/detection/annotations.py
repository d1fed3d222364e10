"""What the readers of all annotation formats share: checking boxes, and making samples."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from expframe import InputError, Sample
from expframe.data.io.accounting import FileDataset
from expframe.data.io.class_names import ClassCase, spell_classes
from expframe.data.io.decoding import open_image
from expframe.data.io.paths import fingerprint_files, is_file
from expframe.errors import abridge
from expframe.tasks.detection.boxes import (
    PARTLY_OUTSIDE,
    TOLERANCE,
    WITHOUT_AREA,
    ImageAnnotation,
    defect_of,
)
from expframe.utils.problems import read_each, reading_on

log = logging.getLogger(__name__)

Categories = Mapping[int, str] | set[str]
"""The classes by their ids in the user's files. Mere names are sorted, and counted from 1."""
Annotations = tuple[list[ImageAnnotation], Categories]


@dataclass(eq=False, kw_only=True)
class DetectionDataset(FileDataset):
    classes: list[str] | None = None
    class_case: ClassCase | None = None
    bad_boxes: Literal["drop", "refuse"] | None = None

    def _read_annotations(self) -> Annotations:
        raise NotImplementedError

    def _read(self) -> None:
        entries, categories = self._read_annotations()
        labels = self._name_classes(entries, categories)
        missing = {entry.image: entry.source for entry in entries if not is_file(entry.image)}
        self._refuse_strays([f"{file}: there is no {image}" for image, file in missing.items()])
        sized = read_each(_with_size, (entry for entry in entries if entry.image not in missing))
        entries = [entry for entry, _ in sized]
        self._files = [(entry.image, entry.source) for entry in entries]
        are_distinct = len({entry.image.stem for entry in entries}) == len(entries)
        self._image_ids = [
            (entry.image.stem if are_distinct else n) if entry.image_id is None else entry.image_id
            for n, entry in enumerate(entries)
        ]
        self.aspect_ratios = [width / height for _, (width, height) in sized]

        self._drop("shapes that are no boxes", [where for e in entries for where in e.not_boxes])
        defects: dict[str, list[str]] = defaultdict(list)
        arrays = [self._box_array(entry, size, labels, defects) for entry, size in sized]
        # One array: reference counting would make each forked worker copy many small ones.
        self._objects = np.concatenate([np.empty((0, 8)), *arrays])
        self._starts = np.cumsum([0, *map(len, arrays)])
        with reading_on():
            self._report_bad_boxes(defects)
            self._require_boxes(entries)
        boxes = hashlib.sha256(self._objects.tobytes() + self._starts.tobytes()).hexdigest()
        self.fingerprint = fingerprint_files((e.image for e in entries), boxes, self.classes)

    def __getitem__(self, index: int) -> Sample:
        index = range(len(self))[index]
        image = open_image(self._files[index][0])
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

    def files_of(self, index: int) -> Sequence[Path]:
        return self._files[index][:1]  # the fingerprint has its boxes

    def _name_classes(
        self, entries: Iterable[ImageAnnotation], categories: Categories
    ) -> dict[str, int]:
        """Settles `classes`, and returns the label of each written name that is among them."""
        declared = set(categories.values()) if isinstance(categories, Mapping) else categories
        written = declared.union(box.name for entry in entries for box in entry.boxes)
        spelt, ids = spell_classes(written, self.classes or (), self.class_case), dict[str, int]()
        if isinstance(categories, Mapping):
            for number, name in categories.items():
                ids.setdefault(spelt[name], number)
        else:
            names = sorted({*map(spelt.__getitem__, declared), *(self.classes or ())})
            ids = {name: number for number, name in enumerate(names, start=1)}
        self.classes = list(self.classes or ids)
        if not self.classes:
            raise InputError("The annotations name no class. Check dataset.root.", "dataset.root")
        self._category_ids = [ids.get(name) for name in self.classes]
        labels = {name: number for number, name in enumerate(self.classes)}
        return {text: labels[name] for text, name in spelt.items() if name in labels}

    def _box_array(
        self,
        entry: ImageAnnotation,
        size: tuple[int, int],
        labels: Mapping[str, int],
        defects: dict[str, list[str]],
    ) -> np.ndarray:
        """A row for each usable box: its corners, label, crowd, difficult and area."""
        rows, scales = [], size * 2 if entry.in_shares else (1,) * 4
        for box in entry.boxes:
            if box.name not in labels:
                with reading_on():
                    raise InputError(
                        f"{entry.source}, {box.id}: the class '{box.name}' is not among the "
                        f"model's ({abridge(self.classes or ())}). Rename or remove it."
                    )
                continue
            corners = tuple(value * scale for value, scale in zip(box.corners, scales, strict=True))
            if defect := defect_of(corners, size):
                values = ", ".join(f"{value:g}" for value in corners)
                where = f"{entry.source}, {box.id} ({entry.image.name})"
                defects[defect].append(f"{where}: {defect} [{values}]")
            if defect in (None, PARTLY_OUTSIDE):
                left, top, right, bottom = corners
                area = (right - left) * (bottom - top) if box.area is None else box.area
                rows.append([*corners, labels[box.name], box.crowd, box.difficult, area])
        return np.array(rows, np.float64).reshape(-1, 8)

    def _report_bad_boxes(self, defects: Mapping[str, list[str]]) -> None:
        """Published sets have boxes without area, or partly outside. No tool draws the others."""
        passing = {None: [WITHOUT_AREA, PARTLY_OUTSIDE], "drop": list(defects), "refuse": []}
        kinds = (defect for defect in defects if defect not in passing[self.bad_boxes])
        if refused := [line for defect in kinds for line in defects[defect]]:
            listing = abridge(refused, 1000, "\n  ")
            remedy = "Correct them. To train and score without them, set dataset.bad_boxes=drop."
            raise InputError(f"Bad boxes:\n  {listing}\n{remedy}", "dataset.bad_boxes")
        for defect in sorted(defects.keys() - {PARTLY_OUTSIDE}):
            self._drop(f"boxes {defect}", defects[defect])
        if lines := [line for lines in defects.values() for line in lines]:
            clipped = len(defects.get(PARTLY_OUTSIDE, ()))
            heading = f"Bad boxes: {len(lines) - clipped} dropped, {clipped} clipped for training."
            log.warning("%s\n  %s", heading, abridge(lines, 20, "\n  "))
            if len(lines) > 20:
                log.warning("They are all in run.log; dataset.bad_boxes=refuse shows them here.")
                log.debug("%s\n  %s", heading, "\n  ".join(lines))

    def _require_boxes(self, entries: Sequence[ImageAnnotation]) -> None:
        if len(self._objects) and self._objects[:, :4].max() <= TOLERANCE:
            raise InputError(
                f"Every box of {entries[0].source} and its like lies in the first pixel. "
                "Are they shares of the image? Multiply them by its width and height."
            )
        if entries and self.split == "train" and self._objects[:, 5].all():  # none, or only crowds
            problem = f"{entries[0].source} and the rest of its split have no box to train on."
            self._require_accepted("no_labels", f"{problem} Export the labels again.")


def _with_size(entry: ImageAnnotation) -> tuple[ImageAnnotation, tuple[int, int]]:
    size = open_image(entry.image).size
    if entry.size and entry.size != size:
        stated, real = ("x".join(map(str, sides)) for sides in (entry.size, size))
        raise InputError(
            f"{entry.image} is {real} pixels when upright, and {entry.source} says {stated}. Was "
            "it resized or turned after labelling? Restore it, or correct its size and boxes."
        )
    return entry, size
