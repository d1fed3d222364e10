"""Annotations in COCO's JSON format."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from expframe import InputError
from expframe.data.io.accounting import unused_beside
from expframe.data.io.locator import FileLocator
from expframe.data.io.paths import Split, find_child
from expframe.tasks.detection.annotations import Annotations
from expframe.tasks.detection.boxes import Box, Corners, ImageAnnotation, stated_size, turned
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

    def _read_annotations(self) -> Annotations:
        with self._reading(self.split) as (file, content, entries):
            names = self._category_names(content, file)
            for position, annotation in enumerate(content["annotations"]):
                name = f"annotation {annotation.get('id', position)}"
                with reading_on():
                    for key, known in (("image_id", entries.keys()), ("category_id", names.keys())):
                        if annotation[key] not in known:
                            raise InputError(
                                f"{file}, {name}: the {key} {annotation[key]!r} is not declared "
                                "there. Declare it, or remove the annotation."
                            )
                    box = _box(annotation, file, name, names[annotation["category_id"]])
                    entries[annotation["image_id"]].boxes.append(box)
        self._refuse_two_labels(entries.values())
        unused = unused_beside(self.root, {entry.image for entry in entries.values()})
        self._drop_unlisted(unused, self._images_of)
        return list(entries.values()), names

    def _refuse_two_labels(self, entries: Iterable[ImageAnnotation]) -> None:
        """A merged file may list an image twice. One entry's objects are the other's background."""
        first: dict[Path, ImageAnnotation] = {}
        for entry in entries:
            other = first.setdefault(entry.image, entry)
            if other is not entry and _objects(other) != _objects(entry):
                with reading_on():
                    self._require_accepted(
                        "two_labels",
                        f"{entry.source}: the images {other.image_id} and {entry.image_id} are "
                        f"both {entry.image}, with other boxes. Merge them.",
                    )

    def _images_of(self, split: Split) -> Iterable[Path]:
        with self._reading(split) as (_, _, entries):
            return [entry.image for entry in entries.values()]

    @contextmanager
    def _reading(self, split: Split) -> Iterator[tuple[Path, Any, dict[Any, ImageAnnotation]]]:
        """The split's file, its content, and its images by id."""
        content = parse_json(file := self._require_list(split), "Save it again.")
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
            yield file, content, entries
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"{file} is not in COCO's format ({error!r}). It needs 'categories' with id and "
                "name, 'images' with id and file_name, and 'annotations' with image_id, "
                "category_id and a bbox of four numbers."
            ) from None

    def _category_names(self, content: dict[str, Any], file: Path) -> dict[Any, str]:
        names = _names_by_id(categories := content["categories"])
        if len(names) < len(categories):
            raise InputError(f"{file}: two categories have the same id. Renumber them.")
        if self.keep_parents or set(names.values()) <= set(self.classes or ()):
            return names
        used = {annotation["category_id"] for annotation in content["annotations"]}
        parents = {category.get("supercategory") for category in categories}
        # A category whose parent has its own name, as COCO's `person`, is a class.
        used |= {c["id"] for c in categories if c["name"] == c.get("supercategory")}
        return _names_by_id([c for c in categories if c["id"] in used or c["name"] not in parents])


def _objects(entry: ImageAnnotation) -> set[tuple[str, Corners]]:
    return {(box.name, box.corners) for box in entry.boxes}


def _names_by_id(categories: list[dict[str, Any]]) -> dict[Any, str]:
    """A name that occurs twice gets the id appended."""
    uses = Counter(str(category["name"]) for category in categories)
    return {
        c["id"]: str(c["name"]) if uses[str(c["name"])] == 1 else f"{c['name']} ({c['id']})"
        for c in categories
    }


def _box(annotation: dict[str, Any], file: Path, box_id: str, name: str) -> Box:
    try:
        left, top, width, height = map(float, annotation["bbox"])
    except (KeyError, OverflowError, TypeError, ValueError):
        raise InputError(f"{file}, {box_id} needs a bbox of four numbers. Correct it.") from None
    attributes = annotation.get("attributes")  # CVAT's bbox is the box before it was turned
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else 0
    corners: Corners = (left, top, left + width, top + height)
    if isinstance(degrees, int | float):  # a text is a labeller's own attribute
        corners = turned(corners, degrees)
    area = None if annotation.get("area") is None else float(annotation["area"])
    return Box(box_id, name, corners, crowd=bool(int(annotation.get("iscrowd") or 0)), area=area)
