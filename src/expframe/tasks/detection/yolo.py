"""Annotations in YOLO's text format."""

import logging
import os
from functools import cache
from pathlib import Path
from typing import Any

from expframe import InputError
from expframe.data.io.decoding import open_image
from expframe.data.io.images import list_images
from expframe.data.io.paths import (
    SPLIT_NAMES,
    Split,
    find_child,
    find_file,
    list_folder,
    require_file,
)
from expframe.data.io.tables import read_lines, read_rows
from expframe.tasks.detection.annotations import (
    BadBoxes,
    Box,
    DetectionDataset,
    ImageAnnotation,
    to_number,
)
from expframe.utils.files import read_yaml
from expframe.utils.problems import reading_on

log = logging.getLogger(__name__)


class Yolo(DetectionDataset):
    """A YAML file with `names` and each split's images. An image's labels are at its path, with
    `labels` for `images` and `.txt` for its suffix. An image without that file has no objects."""

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        config_name: str | None = None,
        classes: list[str] | None = None,
        bad_boxes: BadBoxes = "drop",
    ) -> None:
        file = root / config_name if config_name else _config_file(root)
        config = _read_config(file)
        names = _names(config, file)
        images = _images(config, file, split)
        is_unique = len({image.stem for image in images}) == len(images)
        entries, label_folder = [], cache(_label_folder)
        for number, image in enumerate(images):
            with reading_on():
                labels = label_folder(image.parent) / f"{image.stem}.txt"
                entries.append(_entry(image, image.stem if is_unique else number, labels, names))
        unlabelled = sum(not entry.source.exists() for entry in entries)
        if entries and unlabelled == len(entries):
            raise InputError(
                f"No image of the {split} split has labels. Those of {images[0].name} "
                f"belong in {entries[0].source}."
            )
        if unlabelled:
            log.info("%d %s images have no label file, and so no objects.", unlabelled, split)
        super().__init__(entries, {name: n for n, name in names.items()}, classes, bad_boxes)


def _config_file(root: Path) -> Path:
    found = [root] if root.is_file() else list_folder(root)
    found = [file for file in found if file.suffix.lower() in (".yaml", ".yml")]
    if len(found) == 1:
        return found[0]
    names = ", ".join(file.name for file in found) or "no YAML file"
    raise InputError(f"{root} has {names}. Name the one with the classes as dataset.config_name.")


def _read_config(file: Path) -> dict[str, Any]:
    config = read_yaml(file, as_text=True)  # a class named "no" stays one
    if not isinstance(config, dict):
        raise InputError(f"{file} needs the keys 'train', 'val' and 'names'. Add them.")
    return config


def _names(config: dict[str, Any], file: Path) -> dict[int, str]:
    names = config.get("names")
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    is_valid = isinstance(names, dict) and all(
        number.isdecimal() and isinstance(name, str) for number, name in names.items()
    )
    if not names or not is_valid or len(set(names.values())) < len(names):
        raise InputError(f"{file}: 'names' must list each class once, or map numbers to them.")
    return dict(sorted((int(number), name) for number, name in names.items()))


def _images(config: dict[str, Any], file: Path, split: str) -> list[Path]:
    listed = next((config[name] for name in SPLIT_NAMES[split] if config.get(name)), None)
    if listed is None:
        raise InputError(f"{file} has no '{split}' key. Set it to a folder or a list of images.")
    # `path` is often from another machine, and Roboflow writes "../train" for "./train".
    bases = [file.parent / str(config.get("path", "")).replace("\\", "/"), file.parent]
    images = []
    for written in listed if isinstance(listed, list) else [listed]:
        name = str(written).replace("\\", "/")
        paths = [*(base / name for base in bases), file.parent / name.removeprefix("../")]
        if (path := next(filter(os.path.exists, paths), None)) is None:
            raise InputError(f"{file}: '{split}' names {paths[0]}, which is missing. Correct it.")
        if path.is_dir():
            images += list_images(path, ignore=[".txt"])
        else:
            for number, line in read_lines(path):
                with reading_on():
                    where = f"{path}, line {number}"
                    images.append(require_file([path.parent, *bases], line.strip(), where))
    return images


def _label_folder(images: Path) -> Path:
    top = next((p for p in (images, *images.parents) if p.name.lower() == "images"), None)
    labels = top and find_child(top.parent, "labels")
    return labels / images.relative_to(top) if top and labels else images


def _entry(image: Path, image_id: int | str, file: Path, names: dict[int, str]) -> ImageAnnotation:
    file, (width, height) = find_file([file.parent], file.name) or file, open_image(image).size
    entry = ImageAnnotation(image, image_id, file, (width, height))
    if not file.exists():
        return entry
    for number, fields in read_rows(file):
        where = f"{file}, line {number}"
        with reading_on():
            if len(fields) != 5:
                raise InputError(
                    f"{where} has {len(fields)} fields. Write 'class cx cy w h', with decimal "
                    "points; polygons and scores are not read."
                )
            label, x, y, w, h = (to_number(field, where) for field in fields)
            if label not in names:
                raise InputError(
                    f"{where}: the class {fields[0]} is not under 'names'. Add it there."
                )
            if max(x, y, w, h) > 2:
                raise InputError(f"{where} is in pixels. Divide by the image's width and height.")
            left, top, right, bottom = x - w / 2, y - h / 2, x + w / 2, y + h / 2
            corners = (left * width, top * height, right * width, bottom * height)
            entry.boxes.append(Box(f"line {number}", names[int(label)], corners))
    return entry
