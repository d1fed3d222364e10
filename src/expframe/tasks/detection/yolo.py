"""Annotations in YOLO's text format."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from os.path import lexists
from pathlib import Path

from expframe import InputError
from expframe.data.io.accounting import files_in, folders_of
from expframe.data.io.paths import find_child, fold, is_file, is_image, list_folder
from expframe.data.io.tables import read_lines, read_rows
from expframe.tasks.detection.annotations import Annotations, DetectionDataset
from expframe.tasks.detection.boxes import Box, Corners, ImageAnnotation, around, to_number
from expframe.tasks.detection.yolo_layout import YoloLayout
from expframe.utils.problems import read_each, reading_on

_ROW = re.compile(r"[^\s,;]++([\s,;]++[-+.\deE]++){4,}[\s,;]*")
_MAX_LABEL_BYTES = 10**7


@dataclass(eq=False, kw_only=True)
class Yolo(DetectionDataset):
    """An image's labels are at its path, with `labels` for `images` and `.txt` for its suffix. An
    image without that file has no objects."""

    config_name: str | None = None

    def _read_annotations(self) -> Annotations:
        layout = YoloLayout(self.root, self.config_name)
        self.root, names, images = layout.root, layout.class_names(), layout.images(self.split)
        label_of, has_keypoints = _label_finder(), "kpt_shape" in layout.config
        labels = {image: label_of(image) for image in images}
        unlabelled = {image for image in images if not lexists(labels[image]) and is_file(image)}
        if images and len(unlabelled) == len(labels):
            raise InputError(
                f"No image of the {self.split} split has labels. Those of {images[0].name} "
                f"belong in {labels[images[0]]}."
            )
        self._drop("images without a label file", sorted(unlabelled))
        self._account_for_others(layout, labels, unlabelled, label_of)
        return read_each(lambda i: _entry(i, labels[i], names, has_keypoints), images), names

    def _account_for_others(
        self,
        layout: YoloLayout,
        labels: dict[Path, Path],
        unlabelled: Collection[Path],
        label_of: Callable[[Path], Path],
    ) -> None:
        """A label that has lost its image would turn that image's objects into background."""
        folders, used = folders_of(self.root, labels), [*labels, *labels.values()]
        folders |= set(map(_label_folder, folders))
        others = files_in(folders, apart_from=used)
        unlisted = set(filter(is_image, others))
        self._drop_unlisted(unlisted, layout.images)
        others = others.difference(unlisted, map(label_of, unlisted), layout.files)
        suspects = {file for file in others if unlabelled or file.suffix.lower() == ".txt"}
        if stems := {fold(image.stem) for image in unlabelled}:  # their labels may lie anywhere
            above = {parent for folder in folders for parent in folder.parents}
            spare = files_in([self.root], apart_from=used)
            alike = {file for file in spare if fold(file.stem) in stems or file.parent in above}
            owned = map(label_of, filter(is_image, alike))
            suspects |= {file for file in alike if file.suffix.lower() == ".txt"}.difference(owned)
        self._refuse_strays(strays := sorted(filter(_holds_rows, suspects)))
        self._drop("files that are neither images nor labels", sorted(others.difference(strays)))


def _label_folder(images: Path) -> Path:
    top = next((p for p in (images, *images.parents) if p.name.lower() == "images"), None)
    labels = top and find_child(top.parent, "labels")
    return labels / images.relative_to(top) if top and labels else images


def _label_finder() -> Callable[[Path], Path]:
    """From an image to its label file in any letter case, or else to where that belongs."""
    folder_of = cache(_label_folder)
    index = cache(lambda folder: {fold(file.name): file for file in list_folder(folder)})

    def label_of(image: Path) -> Path:
        file = folder_of(image.parent) / f"{image.stem}.txt"
        return file if is_file(file) else index(file.parent).get(fold(file.name), file)

    return label_of


def _holds_rows(file: Path) -> bool:
    with suppress(InputError, OSError):  # such as a cache or a video
        if file.stat().st_size < _MAX_LABEL_BYTES:
            return any(_ROW.fullmatch(line) for _, line in read_lines(file)[:1])
    return False


def _entry(image: Path, file: Path, names: dict[int, str], has_keypoints: bool) -> ImageAnnotation:
    entry = ImageAnnotation(image, file, in_shares=True)
    if not lexists(file):  # a link to nothing is a lost label, and no image without objects
        return entry
    for number, cells in read_rows(file):
        where = f"{file}, line {number}"
        with reading_on():
            values = [to_number(cell, where) for cell in cells]
            corners = _corners(values[1:5] if has_keypoints else values[1:], where)
            if values[0] not in names:
                raise InputError(f"{where}: the class {cells[0]} has no name. Add it to the names.")
            entry.boxes.append(Box(f"line {number}", names[int(values[0])], corners))
    return entry


def _corners(values: list[float], where: str) -> Corners:
    """Of a box, or around a polygon or four corners. Each may be followed by a track's id."""
    if len(values) % 2 and values[-1].is_integer():
        values = values[:-1]
    if len(values) % 2 or len(values) < 4:
        raise InputError(
            f"{where}: write 'class cx cy w h' or 'class x y x y x y ...', and perhaps a track's "
            "id. A prediction's score is not read."
        )
    if max(values) >= 2:
        remedy = "Divide by the image's width and height."
        hint = " If it has keypoints, give the YAML file their kpt_shape." * (len(values) > 4)
        raise InputError(f"{where} is in pixels. {remedy}{hint}")
    if len(values) > 4:
        return around(values)
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
