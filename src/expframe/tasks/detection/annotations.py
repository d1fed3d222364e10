"""What the readers of all annotation formats share: checking boxes, and making samples."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from expframe import InputError, Sample
from expframe.data.apart import mapping_in_workers
from expframe.data.io.accounting import FileDataset
from expframe.data.io.class_names import ClassCase, spell_classes
from expframe.data.io.decoding import open_image
from expframe.data.io.packed import OneFileEach
from expframe.data.io.paths import fingerprint_files, is_file
from expframe.errors import abridge
from expframe.tasks.detection.boxes import (
    PARTLY_OUTSIDE,
    TOLERANCE,
    WITHOUT_AREA,
    BoxTable,
    ImageAnnotation,
    are_plainly_sound,
    defect_of,
)
from expframe.utils.problems import reading_on

log = logging.getLogger(__name__)

_HEADERS_AT_ONCE = 4096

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

    def _read_table(self) -> tuple[list[ImageAnnotation], Categories, BoxTable]:
        entries, categories = self._read_annotations()
        return entries, categories, BoxTable.of(entries)

    def _read(self) -> None:
        listed, categories, table = self._read_table()
        labels = self._name_classes(table.names, categories)
        missing = {entry.image: entry.source for entry in listed if not is_file(entry.image)}
        self._refuse_strays([f"{file}: there is no {image}" for image, file in missing.items()])
        sizes = _sizes_of(listed, missing)
        kept = np.flatnonzero(sizes[:, 0])
        entries = [listed[position] for position in kept]
        self._files = OneFileEach(entry.image for entry in entries)
        are_distinct = len({entry.image.stem for entry in entries}) == len(entries)
        self._image_ids = [
            (entry.image.stem if are_distinct else n) if entry.image_id is None else entry.image_id
            for n, entry in enumerate(entries)
        ]
        self.aspect_ratios = sizes[kept, 0] / sizes[kept, 1]

        self._drop("shapes that are no boxes", [where for e in entries for where in e.not_boxes])
        defects: dict[str, list[str]] = defaultdict(list)
        # One array: reference counting would make each forked worker copy many small ones.
        self._objects, owners = self._usable_objects(table, listed, sizes, labels, defects)
        self._starts = np.searchsorted(owners, [*kept, len(listed)])
        with reading_on():
            self._report_bad_boxes(defects)
            self._require_boxes(entries)
        (boxes := hashlib.sha256(self._objects.data)).update(self._starts.tobytes())
        images = (entry.image for entry in entries)
        self.fingerprint = fingerprint_files(images, boxes.hexdigest(), self.classes)

    def __getitem__(self, index: int) -> Sample:
        index = range(len(self))[index]
        image = open_image(self._files[index][0])
        objects = self._objects[self._starts[index] : self._starts[index + 1]]
        return {
            "image": image,
            "frame": image.size,
            "boxes": torch.from_numpy(objects[:, :4].copy()),
            "labels": torch.from_numpy(objects[:, 4].astype(np.int64)),
            "crowd": torch.from_numpy(objects[:, 5] != 0),
            "difficult": torch.from_numpy(objects[:, 6] != 0),
            "areas": torch.from_numpy(objects[:, 7].copy()),
            "image_id": self._image_ids[index],
            "category_ids": self._category_ids,
        }

    def _name_classes(self, of_boxes: Iterable[str], categories: Categories) -> dict[str, int]:
        """Settles `classes`, and returns the label of each written name that is among them."""
        declared = set(categories.values()) if isinstance(categories, Mapping) else categories
        written = declared.union(of_boxes)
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

    def _usable_objects(
        self,
        table: BoxTable,
        entries: Sequence[ImageAnnotation],
        sizes: NDArray[np.int64],
        labels: Mapping[str, int],
        defects: dict[str, list[str]],
    ) -> tuple[NDArray[np.float64], NDArray[np.integer]]:
        """A row for each usable box: its corners, label, crowd, difficult and area. Also its
        image's position."""
        objects, sizes = table.values, sizes[table.owners]
        objects[:, 4] = np.array([labels.get(name, -1) for name in table.names])[table.kinds]
        in_shares = np.array([entry.in_shares for entry in entries], bool)[table.owners]
        objects[in_shares, :4] *= np.tile(sizes[in_shares], 2)
        is_usable = are_plainly_sound(objects[:, :4], sizes) & (objects[:, 4] >= 0)
        for row in np.flatnonzero(~is_usable & (sizes[:, 0] > 0)).tolist():
            entry, corners = entries[table.owners[row]], tuple(objects[row, :4].tolist())
            where = f"{entry.source}, {table.id_of(row)}"
            if (name := table.names[table.kinds[row]]) not in labels:
                with reading_on():
                    raise InputError(
                        f"{where}: the class '{name}' is not among the model's "
                        f"({abridge(self.classes or ())}). Rename or remove it."
                    )
                continue
            if defect := defect_of(corners, tuple(sizes[row])):
                values = ", ".join(f"{value:g}" for value in corners)
                defects[defect].append(f"{where} ({entry.image.name}): {defect} [{values}]")
            is_usable[row] = defect in (None, PARTLY_OUTSIDE)
        objects = objects if is_usable.all() else objects[is_usable]
        left, top, right, bottom, *_, areas = objects.T
        np.copyto(areas, (right - left) * (bottom - top), where=np.isnan(areas))
        return objects, table.owners[is_usable]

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


def _sizes_of(entries: Sequence[ImageAnnotation], missing: Container[Path]) -> NDArray[np.int64]:
    """Each image's width and height, or zeros if it cannot be used."""

    def read(start: int) -> list[tuple[int, int] | InputError]:
        chunk = entries[start : start + _HEADERS_AT_ONCE]
        return [(0, 0) if entry.image in missing else _size_of(entry) for entry in chunk]

    sizes, starts = np.zeros((len(entries), 2), np.int64), range(0, len(entries), _HEADERS_AT_ONCE)
    with mapping_in_workers(read, len(starts)) as read_all:
        for position, size in enumerate(chain.from_iterable(read_all(starts))):
            with reading_on():
                if isinstance(size, InputError):
                    raise size
                sizes[position] = size
    return sizes


def _size_of(entry: ImageAnnotation) -> tuple[int, int] | InputError:
    try:
        size = open_image(entry.image).size
    except InputError as error:
        return error
    if entry.size and entry.size != size:
        stated, real = ("x".join(map(str, sides)) for sides in (entry.size, size))
        return InputError(
            f"{entry.image} is {real} pixels when upright, and {entry.source} says {stated}. Was "
            "it resized or turned after labelling? Restore it, or correct its size and boxes."
        )
    return size
