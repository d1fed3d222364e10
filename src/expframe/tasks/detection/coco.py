"""Annotations in COCO's JSON format."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from expframe import InputError
from expframe.data.listings import (
    SPLIT_NAMES,
    Split,
    find_child,
    find_file,
    list_folder,
    split_folder,
)
from expframe.files import parse_json
from expframe.problems import reading_on
from expframe.tasks.detection.labelled import BadBoxes, Box, Entry, LabelledImages, stated_size


class Coco(LabelledImages):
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
        given = {"train": train_file, "val": val_file, "test": test_file}[split]
        file = given or _annotation_file(root, split)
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
    pattern = re.compile(rf"(instances_)?({'|'.join(SPLIT_NAMES[split])})\d*\.json", re.IGNORECASE)
    nearby = [*list_folder(find_child(root, "annotations") or root)]
    found = [file for file in nearby if pattern.fullmatch(file.name)]
    if not found and (folder := split_folder(root, split)):
        found = [file for file in list_folder(folder) if file.suffix.lower() == ".json"]
    if len(found) == 1:
        return found[0]
    told = ", ".join(file.name for file in found) or f"no annotations/instances_{split}*.json"
    raise InputError(f"{root} has {told}. Name the one to use as dataset.{split}_file.")


def _category_names(categories: list[dict[str, Any]], file: Path) -> dict[Any, str]:
    """By id. Two categories of one name are told apart by their ids."""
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
) -> list[Entry]:
    paths = [str(image["file_name"]).replace("\\", "/") for image in content["images"]]
    folder = _image_folder(root, file, split, paths[:20])
    entries: dict[Any, Entry] = {}
    for image, path in zip(content["images"], paths, strict=True):
        where = f"{file}, image {image['id']}"
        if image["id"] in entries:
            raise InputError(f"{where}: two images have this id. Renumber them.")
        size = stated_size(image.get("width"), image.get("height"), where)
        entries[image["id"]] = Entry(
            find_file([folder], path) or folder / path, image["id"], file, size
        )
    for position, annotation in enumerate(content["annotations"]):
        name = f"annotation {annotation.get('id', position)}"
        with reading_on():
            for key, known in (("image_id", entries.keys()), ("category_id", names.keys())):
                if annotation[key] not in known:
                    raise InputError(
                        f"{file}, {name}: the {key} {annotation[key]!r} is not declared there. "
                        "Declare it, or remove the annotation."
                    )
            left, top, width, height = _bbox(annotation, f"{file}, {name}")
            entries[annotation["image_id"]].boxes.append(
                Box(
                    name,
                    names[annotation["category_id"]],
                    (left, top, left + width, top + height),
                    crowd=bool(int(annotation.get("iscrowd") or 0)),
                    area=None if annotation.get("area") is None else float(annotation["area"]),
                )
            )
    return list(entries.values())


def _bbox(annotation: dict[str, Any], where: str) -> tuple[float, float, float, float]:
    try:
        left, top, width, height = map(float, annotation["bbox"])
    except (KeyError, OverflowError, TypeError, ValueError):
        raise InputError(f"{where} needs a bbox of four numbers. Correct or remove it.") from None
    return left, top, width, height


def _image_folder(root: Path, file: Path, split: str, some_names: list[str]) -> Path:
    own = file.stem.removeprefix("instances_")
    parents = [root, find_child(root, "images") or root]
    named = [find_child(parent, own) or split_folder(parent, split) for parent in parents]
    others = [folder for parent in parents for folder in list_folder(parent)]
    others.sort(key=lambda folder: not folder.name.lower().startswith(split))
    folders = [folder for folder in [*named, file.parent, *parents[::-1], *others] if folder]
    holding = (f for f in folders if any(find_file([f], name) for name in some_names))
    return next(holding, root / own)
