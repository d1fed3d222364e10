"""Annotations in a table with one box a row."""

import logging
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from expframe import InputError
from expframe.data.listings import (
    SPLIT_NAMES,
    Split,
    find_child,
    find_file,
    list_folder,
    split_folder,
)
from expframe.data.lists import read_rows
from expframe.problems import reading_on
from expframe.tasks.detection.labelled import (
    BadBoxes,
    Box,
    Entry,
    LabelledImages,
    numbered,
    stated_size,
    to_number,
)

log = logging.getLogger(__name__)

_COLUMNS = {
    "filename": ("filename", "file", "path", "filepath", "image"),
    "class": ("class", "label", "category", "classname"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "width": ("width",),
    "height": ("height",),
}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class BoxCsv(LabelledImages):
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
        given = {"train": train_file, "val": val_file, "test": test_file}
        tables = {name: file or _find_table(root, name) for name, file in given.items()}
        if split == "val" and tables["val"] is None and tables["test"]:
            log.info("There is no table for validation, so %s is used.", tables["test"])
            split = "test"
        if (table := tables[split]) is None:
            raise InputError(f"{root} has no {split}_labels.csv. Name one as dataset.{split}_file.")
        # A split may lack a class, so the names are those of all the tables.
        rows = (row for file in tables.values() if file for _, row in _rows(file))
        names = classes or [row["class"] for row in rows if row["class"]]
        super().__init__(_entries(root, table, split), numbered(names), classes, bad_boxes)


def _find_table(root: Path, split: str) -> Path | None:
    pattern = rf"({'|'.join(SPLIT_NAMES[split])})([_-](labels|annotations))?\.[ct]sv"
    files = [file for folder in [root, *list_folder(root)] for file in list_folder(folder)]
    found = [file for file in files if re.fullmatch(pattern, file.name.lower())]
    if not found and (folder := split_folder(root, split)):
        found = [file for file in list_folder(folder) if file.suffix.lower() == ".csv"]
    if len(found) > 1:
        told = " and ".join(map(str, found))
        raise InputError(f"There are {told}. Name the one to use as dataset.{split}_file.")
    return found[0] if found else None


def _rows(table: Path) -> Iterator[tuple[int, dict[str, str]]]:
    (_, header), *rows = read_rows(table) or [(0, [])]
    titles = [re.sub(r"[\s_-]", "", title.lower()) for title in header]
    places = {
        column: next((titles.index(name) for name in names if name in titles), None)
        for column, names in _COLUMNS.items()
    }
    if missing := [c for c in ("filename", "class", *_CORNERS) if places[c] is None]:
        raise InputError(
            f"{table} has no column {', '.join(missing)}. Name them in its first line."
        )
    for number, cells in rows:
        if len(cells) > len(header):
            with reading_on():
                raise InputError(
                    f"{table}, line {number} has more cells than the header. "
                    "Put a value that holds the separator in double quotes."
                )
            continue
        padded = cells + [""] * len(header)
        yield number, {column: "" if at is None else padded[at] for column, at in places.items()}


def _entries(root: Path, table: Path, split: str) -> list[Entry]:
    images = find_child(root, "images", "JPEGImages") or root
    places = [split_folder(images, split), images, table.parent, split_folder(root, split), root]
    folders = [folder for folder in places if folder]
    entries: dict[Path, Entry] = {}  # two spellings may name one image
    locate = cache(lambda name: find_file(folders, name) or images / name)
    for number, row in _rows(table):
        where, name = f"{table}, line {number}", row["filename"].replace("\\", "/")
        with reading_on():
            if (image := locate(name)) not in entries:
                size = stated_size(row["width"], row["height"], where)
                entries[image] = Entry(image, name, table, size)
            if any(row[column] for column in ("class", *_CORNERS)):
                if not row["class"]:
                    raise InputError(f"{where}: the box has no class. Fill it in.")
                corners = tuple(to_number(row[column], where) for column in _CORNERS)
                entries[image].boxes.append(Box(f"line {number}", row["class"], corners))
    return list(entries.values())
