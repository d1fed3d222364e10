"""Annotations in COCO's JSON format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from expframe import InputError
from expframe.data.io.accounting import unused_beside
from expframe.data.io.locator import FileLocator
from expframe.data.io.paths import Split, find_child
from expframe.tasks.detection.annotations import Categories
from expframe.tasks.detection.boxes import BoxTable, ImageAnnotation, stated_size
from expframe.tasks.detection.coco_rows import Rows
from expframe.tasks.detection.split_files import SplitFiles
from expframe.utils.files import parse_json
from expframe.utils.problems import reading_on


@dataclass(eq=False, kw_only=True)
class Coco(SplitFiles):
    """`root/annotations/instances_train2017.json` with `root/train2017/`, under any year or none;
    or `root/train/` with one JSON file. Labels follow the file's categories."""

    keep_parents: bool = False  # as classes, though they only group others and have no box

    _usual_list, _suffix = "annotations/instances_{}*.json", ".json"
    _file_name = r"(instances_)?(SPLIT)\d*\.json"

    def _list_folders(self) -> list[Path]:
        return [find_child(self.root, "annotations") or self.root]

    def _read_table(self) -> tuple[list[ImageAnnotation], Categories, BoxTable]:
        with self._reading(self.split) as (file, content, by_id, rows):
            names = self._category_names(content, file, rows)
            table = rows.table(content["annotations"], file, list(by_id), names)
        self._refuse_two_labels(entries := list(by_id.values()), table)
        unused = unused_beside(self.root, {entry.image for entry in entries})
        self._drop_unlisted(unused, self._images_of)
        return entries, names, table

    def _refuse_two_labels(self, entries: Sequence[ImageAnnotation], table: BoxTable) -> None:
        """A merged file may list an image twice. One entry's objects are the other's background."""

        def objects(position: int) -> set[tuple[float, ...]]:
            rows = range(*np.searchsorted(table.owners, [position, position + 1]))
            return {(table.kinds[row], *table.values[row, :4]) for row in rows}

        first: dict[Path, int] = {}
        for position, entry in enumerate(entries):
            other = first.setdefault(entry.image, position)
            if other != position and objects(other) != objects(position):
                with reading_on():
                    self._require_accepted(
                        "two_labels",
                        f"{entry.source}: the images {entries[other].image_id} and "
                        f"{entry.image_id} are both {entry.image}, with other boxes. Merge them.",
                    )

    def _images_of(self, split: Split) -> Iterable[Path]:
        with self._reading(split) as (_, _, entries, _):
            return [entry.image for entry in entries.values()]

    @contextmanager
    def _reading(
        self, split: Split
    ) -> Iterator[tuple[Path, Any, dict[Any, ImageAnnotation], Rows]]:
        """The split's file, its content, its images by id, and its annotations."""
        file, rows = self._require_list(split), Rows()
        content = parse_json(file, "Save it again.", rows.take)
        try:
            names = [str(image["file_name"]) for image in content["images"]]
            locate = FileLocator(names, self.root, file, self._usual_folders(file, split))
            entries: dict[Any, ImageAnnotation] = {}
            for image, name in zip(content["images"], names, strict=True):
                where = f"{file}, image {image['id']}"
                if image["id"] in entries:
                    raise InputError(f"{where}: two images have this id. Renumber them.")
                size = stated_size(image.get("width"), image.get("height"), where)
                entries[image["id"]] = ImageAnnotation(locate(name), file, size, image["id"])
            yield file, content, entries, rows
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"{file} is not in COCO's format ({error!r}). It needs 'categories' with id and "
                "name, 'images' with id and file_name, and 'annotations' with image_id, "
                "category_id and a bbox of four numbers."
            ) from None

    def _category_names(self, content: dict[str, Any], file: Path, rows: Rows) -> dict[Any, str]:
        names = _names_by_id(categories := content["categories"])
        if len(names) < len(categories):
            raise InputError(f"{file}: two categories have the same id. Renumber them.")
        if self.keep_parents or set(names.values()) <= set(self.classes or ()):
            return names
        used = set(rows.category_ids)
        parents = {category.get("supercategory") for category in categories}
        # A category whose parent has its own name, as COCO's `person`, is a class.
        used |= {c["id"] for c in categories if c["name"] == c.get("supercategory")}
        return _names_by_id([c for c in categories if c["id"] in used or c["name"] not in parents])


def _names_by_id(categories: list[dict[str, Any]]) -> dict[Any, str]:
    """A name that occurs twice gets the id appended."""
    uses = Counter(str(category["name"]) for category in categories)
    return {
        c["id"]: str(c["name"]) if uses[str(c["name"])] == 1 else f"{c['name']} ({c['id']})"
        for c in categories
    }
