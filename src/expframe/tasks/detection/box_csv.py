"""Annotations in a table with one box a row."""

import logging
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from expframe import InputError
from expframe.data.io.paths import (
    SPLIT_NAMES,
    Split,
    find_annotation_files,
    find_child,
    find_file,
    given_file,
    list_folder,
    split_folder,
)
from expframe.data.io.tables import Table
from expframe.tasks.detection.annotations import (
    CORNERS,
    BadBoxes,
    Box,
    DetectionDataset,
    ImageAnnotation,
    assign_ids,
    stated_size,
    to_number,
)
from expframe.utils.problems import reading_on

log = logging.getLogger(__name__)


class BoxCsv(DetectionDataset):
    """`train_labels.csv` and `val_labels.csv`, in the root or a folder of it, and `images/`. The
    columns are filename, class, xmin, ymin, xmax and ymax, and perhaps the image's width and
    height. A row with only a file's name is an image without objects."""

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        train_file: Path | None = None,
        val_file: Path | None = None,
        test_file: Path | None = None,
        classes: list[str] | None = None,
        bad_boxes: BadBoxes = "drop",
    ) -> None:
        tables = {
            name: given_file(name, train_file, val_file, test_file) or _find_table(root, name)
            for name in SPLIT_NAMES
        }
        if split == "val" and tables["val"] is None and tables["test"]:
            log.info("There is no table for validation, so %s is used.", tables["test"])
            split = "test"
        if (table := tables[split]) is None:
            raise InputError(f"{root} has no {split}_labels.csv. Name one as dataset.{split}_file.")
        # A split may lack a class, so the names are those of all the tables.
        rows = (row for file in tables.values() if file for _, row in _rows(file))
        names = classes or [row["label"] for row in rows if row["label"]]
        super().__init__(_entries(root, table, split), assign_ids(names), classes, bad_boxes)


def _find_table(root: Path, split: str) -> Path | None:
    pattern = r"(SPLIT)([_-](labels|annotations))?\.[ct]sv"
    found = find_annotation_files(root, split, [root, *list_folder(root)], pattern, ".csv")
    if len(found) > 1:
        names = " and ".join(map(str, found))
        raise InputError(f"There are {names}. Name the one to use as dataset.{split}_file.")
    return found[0] if found else None


def _rows(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    table = Table(file, preferred_titles=("filename", "file", "class"))
    if missing := [name for name in ("path", "label", *CORNERS) if name not in table.columns]:
        raise InputError(f"{file} has no column {', '.join(missing)}. Name them in its first line.")
    return table.rows()


def _entries(root: Path, table: Path, split: str) -> list[ImageAnnotation]:
    images = find_child(root, "images", "JPEGImages") or root
    likely = [split_folder(images, split), images, table.parent, split_folder(root, split), root]
    folders = [folder for folder in likely if folder]
    entries: dict[Path, ImageAnnotation] = {}  # two spellings may name one image
    locate = cache(lambda name: find_file(folders, name) or images / name)
    for number, row in _rows(table):
        where, name = f"{table}, line {number}", row["path"].replace("\\", "/")
        with reading_on():
            if (image := locate(name)) not in entries:
                size = stated_size(row["width"], row["height"], where)
                entries[image] = ImageAnnotation(image, name, table, size)
            if any(row[column] for column in ("label", *CORNERS)):
                if not row["label"]:
                    raise InputError(f"{where}: the box has no class. Fill it in.")
                corners = tuple(to_number(row[column], where) for column in CORNERS)
                entries[image].boxes.append(Box(f"line {number}", row["label"], corners))
    return list(entries.values())
