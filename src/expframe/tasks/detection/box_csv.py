"""Annotations in a table with one box a row."""

from dataclasses import dataclass
from pathlib import Path

from expframe import InputError
from expframe.data.io.listed import TableDataset
from expframe.data.io.paths import SPLIT_NAMES
from expframe.data.io.tables import LABEL_TITLES, PATH_TITLES, Columns
from expframe.tasks.detection.annotations import Annotations
from expframe.tasks.detection.boxes import Box, ImageAnnotation, stated_size, to_number
from expframe.tasks.detection.split_files import SplitFiles
from expframe.utils.problems import ignoring_data_errors, reading_on

_TITLES = {
    "path": ["filename", "file", *PATH_TITLES],
    "label": ["class", *LABEL_TITLES],
    "xmin": ["xmin", "x1", "left"],
    "ymin": ["ymin", "y1", "top"],
    "xmax": ["xmax", "x2", "right"],
    "ymax": ["ymax", "y2", "bottom"],
    "width": ["width"],
    "height": ["height"],
}


@dataclass(eq=False)
class BoxCsv(SplitFiles, TableDataset):
    """`train_labels.csv` and `val_labels.csv`, in the root or a folder of it, and `images/`. The
    columns are filename, class, xmin, ymin, xmax and ymax, and perhaps the image's width and
    height. A row with only a file's name is an image without objects."""

    _columns = Columns(_TITLES, needs_header=True, optional=("width", "height"))
    _usual_list, _suffix = "{}_labels.csv", ".csv"
    _file_name = r"(SPLIT)([_-](labels|annotations))?\.[ct]sv"

    def _read_annotations(self) -> Annotations:
        table = self._require_list(self.split)
        entries: dict[Path, ImageAnnotation] = {}  # two spellings may name one image
        for row in self._read_rows(images=1):
            (image,), (name, label, *corners, width, height) = row.files, row.cells
            with reading_on():
                if image not in entries:
                    size = stated_size(width, height, row.where)
                    entries[image] = ImageAnnotation(image, table, size, name.replace("\\", "/"))
                if any(corners) and not label:
                    raise InputError(f"{row.where}: the box has no class. Fill it in.")
                if label:
                    numbers = tuple(to_number(corner, row.where) for corner in corners)
                    entries[image].boxes.append(Box(row.where.rpartition(", ")[2], label, numbers))
        return list(entries.values()), set(self.classes or self._class_names())

    def _class_names(self) -> set[str]:
        """Those of all the tables, since a split may lack a class."""
        names = set()
        for split in SPLIT_NAMES:
            with ignoring_data_errors():
                names |= {row.cells[1] for row in self._rows_of(split)}
        return names - {""}
