"""Annotations in COCO's JSON format."""

from collections import Counter
from pathlib import Path
from typing import Any

from expframe import InputError
from expframe.data.io.paths import (
    Split,
    find_annotation_files,
    find_child,
    find_file,
    given_file,
    list_folder,
    split_folder,
)
from expframe.tasks.detection.annotations import (
    BadBoxes,
    Box,
    DetectionDataset,
    ImageAnnotation,
    stated_size,
)
from expframe.utils.files import parse_json
from expframe.utils.problems import reading_on


class Coco(DetectionDataset):
    """`root/annotations/instances_train2017.json` with `root/train2017/`, under any year or none;
    or `root/train/` with one JSON file among its images. Labels follow the file's categories."""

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
        file = given_file(split, train_file, val_file, test_file) or _annotation_file(root, split)
        content = parse_json(file, "Save it again.")
        try:
            names = _category_names(content["categories"], file)
            entries = _entries(content, names, root, file, split)
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"{file} is not in COCO's format ({error!r}). It needs 'categories' with id and "
                "name, 'images' with id and file_name, and 'annotations' with image_id, "
                "category_id and a bbox of four numbers."
            ) from None
        super().__init__(entries, {name: n for n, name in names.items()}, classes, bad_boxes)


def _annotation_file(root: Path, split: str) -> Path:
    folder = find_child(root, "annotations") or root
    found = find_annotation_files(root, split, [folder], r"(instances_)?(SPLIT)\d*\.json", ".json")
    if len(found) == 1:
        return found[0]
    names = ", ".join(file.name for file in found) or f"no annotations/instances_{split}*.json"
    raise InputError(f"{root} has {names}. Name the one to use as dataset.{split}_file.")


def _category_names(categories: list[dict[str, Any]], file: Path) -> dict[Any, str]:
    """Each category's name by its id. A name that occurs twice gets the id appended."""
    uses = Counter(str(category["name"]) for category in categories)
    names = {
        c["id"]: str(c["name"]) if uses[str(c["name"])] == 1 else f"{c['name']} ({c['id']})"
        for c in categories
    }
    if len(names) < len(categories):
        raise InputError(f"{file}: two categories have the same id. Renumber them.")
    return names


def _entries(
    content: dict[str, Any], names: dict[Any, str], root: Path, file: Path, split: str
) -> list[ImageAnnotation]:
    paths = [str(image["file_name"]).replace("\\", "/") for image in content["images"]]
    folder = _image_folder(root, file, split, paths[:20])
    entries: dict[Any, ImageAnnotation] = {}
    for image, path in zip(content["images"], paths, strict=True):
        where = f"{file}, image {image['id']}"
        if image["id"] in entries:
            raise InputError(f"{where}: two images have this id. Renumber them.")
        size = stated_size(image.get("width"), image.get("height"), where)
        image_file = find_file([folder], path) or folder / path
        entries[image["id"]] = ImageAnnotation(image_file, image["id"], file, size)
    for position, annotation in enumerate(content["annotations"]):
        name = f"annotation {annotation.get('id', position)}"
        with reading_on():
            for key, known in (("image_id", entries.keys()), ("category_id", names.keys())):
                if annotation[key] not in known:
                    raise InputError(
                        f"{file}, {name}: the {key} {annotation[key]!r} is not declared there. "
                        "Declare it, or remove the annotation."
                    )
            corners = _corners(annotation, f"{file}, {name}")
            crowd = bool(int(annotation.get("iscrowd") or 0))
            area = None if annotation.get("area") is None else float(annotation["area"])
            box = Box(name, names[annotation["category_id"]], corners, crowd=crowd, area=area)
            entries[annotation["image_id"]].boxes.append(box)
    return list(entries.values())


def _corners(annotation: dict[str, Any], where: str) -> tuple[float, float, float, float]:
    try:
        left, top, width, height = map(float, annotation["bbox"])
    except (KeyError, OverflowError, TypeError, ValueError):
        raise InputError(f"{where} needs a bbox of four numbers. Correct or remove it.") from None
    return left, top, left + width, top + height


def _image_folder(root: Path, file: Path, split: str, some_names: list[str]) -> Path:
    """The likeliest folder that holds one of the images `some_names`."""
    stem = file.stem.removeprefix("instances_")
    parents = [root, find_child(root, "images") or root]
    named = [find_child(parent, stem) or split_folder(parent, split) for parent in parents]
    others = [folder for parent in parents for folder in list_folder(parent)]
    others.sort(key=lambda folder: not folder.name.lower().startswith(split))
    folders = [folder for folder in [*named, file.parent, *parents[::-1], *others] if folder]
    with_images = (f for f in folders if any(find_file([f], name) for name in some_names))
    return next(with_images, root / stem)
