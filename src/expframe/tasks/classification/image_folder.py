"""Images in one folder a class, or named with their classes in a list."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from expframe import InputError, Sample
from expframe.data.io.decoding import open_image
from expframe.data.io.images import list_images
from expframe.data.io.paths import (
    FileDataset,
    Split,
    given_file,
    has_split_folders,
    require_file,
    split_folder,
)
from expframe.data.io.tables import Table, read_data_lines
from expframe.utils.problems import reading_on

Labelled = list[tuple[Path, str]]

_PATH_AND_CLASS = re.compile(
    r'"?(?P<path>.+?\.\w{3,4})"?(?=[\s,;])\s*+[,;]?\s*+(?P<label>"[^"]+"|[^",;\t]+)[\s,;]*'
)
_ROOT_HINT = "Set the root to the folder that holds train/ and val/, or the classes' folders."


class ImageFolder(FileDataset):
    """`root/train/CLASS/...`, `root/val/CLASS/...`; or `root/CLASS/...`, which is all for training.

    A list file replaces its split's folder. Each line is a path below `root`, then a class.
    """

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        train_file: Path | None = None,
        val_file: Path | None = None,
        test_file: Path | None = None,
        classes: list[str] | None = None,
    ) -> None:
        labelled = _read_split(root, split, given_file(split, train_file, val_file, test_file))
        if classes is None:  # the training split's, since another may lack some
            has_train = split != "train" and (train_file or split_folder(root, "train"))
            source = _read_split(root, "train", train_file) if has_train else labelled
            classes = _sort_classes({name for _, name in source})
            if len(classes) < 2:
                raise InputError(f"{root} has the one class '{classes[0]}'. {_ROOT_HINT}")
        class_indices = {name: number for number, name in enumerate(classes)}
        unknown = {name: path for path, name in labelled if name not in class_indices}
        for name, path in unknown.items():
            with reading_on():
                raise InputError(
                    f"{path} has the class '{name}', which is not among the model's classes "
                    f"({', '.join(classes[:20])}). Rename or remove it."
                )
        labelled = [(path, name) for path, name in labelled if name in class_indices]
        self.classes = classes
        self.labels = [class_indices[name] for _, name in labelled]
        self._files = [(path,) for path, _ in labelled]
        listing = "\n".join(f"{p.name} {p.stat().st_size} {name}" for p, name in labelled)
        self.fingerprint = hashlib.sha256(listing.encode(errors="replace")).hexdigest()

    def __getitem__(self, index: int) -> Sample:
        return {"image": open_image(self._files[index][0]), "label": self.labels[index]}


def _sort_classes(names: set[str]) -> list[str]:
    """Numbers sort as numbers, so that a list's labels 0 to 10 keep their values."""
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else sorted(names)


def _read_split(root: Path, split: str, list_file: Path | None) -> Labelled:
    if list_file is not None:
        labelled = _read_list(root, list_file)
    elif folder := split_folder(root, split):
        labelled = _read_folder(folder)
    elif split == "train" and not has_split_folders(root):
        labelled = _read_folder(root)
        _refuse_splits_as_classes(root, labelled)
    else:
        message = f"{root} has no '{split}' folder. Add one, or name a list as {split}_file."
        if split == "val":
            message += (
                "\nOr validate on a share of the training set with data.holdout=0.1. "
                "To score all of a folder with `expframe eval`, add +dataset.split=train."
            )
        raise InputError(message)
    broken = {path for path, _ in labelled if not path.is_file()}
    for path in sorted(broken):
        with reading_on():
            raise InputError(f"{path} is a link to nothing. Repair or remove it.")
    return [(path, name) for path, name in labelled if path not in broken]


def _refuse_splits_as_classes(root: Path, labelled: Labelled) -> None:
    """Folders such as training/ and testing/ are no classes: they have the same subfolders."""
    subfolders: dict[str, set[str]] = defaultdict(set)
    for path, name in labelled:
        subfolders[name].update(path.parent.relative_to(root / name).parts[:1])
    if len(subfolders) <= 3 and len(shared := set.intersection(*subfolders.values())) > 1:
        raise InputError(
            f"The classes in {root} would be {', '.join(subfolders)}, which each hold "
            f"{', '.join(sorted(shared)[:3])}. Name splits train, val and test. {_ROOT_HINT}"
        )


def _read_folder(folder: Path) -> Labelled:
    paths = list_images(folder)
    if not paths:
        raise InputError(f"{folder} holds no images. Put them in one folder for each class.")
    for loose in (path for path in paths if path.parent == folder):
        with reading_on():
            raise InputError(f"{loose} is in no class's folder. Move or remove it.")
    return [(path, path.relative_to(folder).parts[0]) for path in paths if path.parent != folder]


def _read_list(root: Path, file: Path) -> Labelled:
    """Reads a table with the columns `path` and `label`, or lines of a path and a class."""
    rows: Iterable[tuple[int, dict[str, str] | re.Match[str] | None]]
    if {"path", "label"} <= (table := Table(file)).columns.keys():
        rows = table.rows()
    else:
        rows = ((number, _PATH_AND_CLASS.fullmatch(line)) for number, line in read_data_lines(file))
    labelled = []
    for number, row in rows:
        where = f"{file}, line {number}"
        with reading_on():
            if row is None or not row["label"]:
                raise InputError(
                    f"{where}: write an image's path and its class, and no more. "
                    "Or begin the file with a header that names the columns 'path' and 'label'."
                )
            label = row["label"] if isinstance(row, dict) else row["label"].strip('" ')
            labelled.append((require_file([root], row["path"], where), label))
    if not labelled:
        raise InputError(f"{file} lists no images. Write a path and a class on each line.")
    return labelled
