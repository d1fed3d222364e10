"""Listing a data set's folders."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Literal

from expframe.errors import InputError

Split = Literal["train", "val", "test"]

SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train",),
    "val": ("val", "valid", "validation"),
    "test": ("test",),
}
IMAGE_SUFFIXES = {".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
IMAGE_SUFFIXES |= {".avif", ".bmp", ".exr", ".gif", ".heic", ".heif", ".pgm", ".ppm"}
PIXEL_SUFFIXES = IMAGE_SUFFIXES | {".flo", ".npy", ".pfm"}  # with those of depth and flow
_SYSTEM_FILES = (".", "__MACOSX", "Thumbs.db", "desktop.ini", "lost+found")

is_file = os.path.isfile  # unlike Path's method, it does not raise for a name that is too long


def fold(name: str) -> str:
    """One text for the names that some file system takes to be the same."""
    return unicodedata.normalize("NFC", name).casefold()


def normalized(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would follow links)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_folder(folder: Path) -> list[Path]:
    """A folder's entries, sorted, without hidden and system files. Empty if it is no folder."""
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []  # noqa: PTH112, PTH208
    return [folder / name for name in names if not name.startswith(_SYSTEM_FILES)]


def find_child(folder: Path, *names: str) -> Path | None:
    """The first of `names` that the folder holds, in any letter case."""
    children = {fold(child.name): child for child in list_folder(folder)}
    return next(filter(None, map(children.get, map(fold, names))), None)


def walk(
    top: Path, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder at any depth with its files' names, without hidden and system files."""
    for parent, folders, files in os.walk(top, onerror=on_error, followlinks=True):
        real = Path(parent).resolve()
        visible = (name for name in folders if not name.startswith(_SYSTEM_FILES))
        folders[:] = [n for n in visible if not real.is_relative_to((real / n).resolve())]  # loops
        yield Path(parent), [name for name in files if not name.startswith(_SYSTEM_FILES)]


def list_files(top: Path) -> list[Path]:
    files = (folder / name for folder, names in walk(top, _refuse_closed) for name in names)
    return sorted(files, key=lambda file: file.parts)  # the order of paths, and quicker


def _refuse_closed(error: OSError) -> None:
    """`os.walk` would pass over the folder, and so over its samples."""
    if isinstance(error, PermissionError):
        raise InputError(
            f"You may not read the folder {error.filename}. Allow it, or move it away."
        )


def split_folder(root: Path, split: Split) -> Path | None:
    folder = find_child(root, *SPLIT_NAMES[split])
    return folder if folder and folder.is_dir() else None


def has_split_folders(root: Path) -> bool:
    return any(split_folder(root, split) for split in SPLIT_NAMES)


def splits_named(*names: str) -> set[Split]:
    """The splits that names such as `val2017`, `TestSet` or `obj_train_data` speak of."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", " ".join(names))
    return set(filter(None, map(split_of_name, words)))


@cache
def split_of_name(name: str) -> Split | None:
    """The split that a whole name such as `training` or `val2017` stands for."""
    word = re.sub(r"(ing)?[_ -]?(set|\d{4})?$", "", name.lower())
    return next((split for split, names in SPLIT_NAMES.items() if word in names), None)


def fingerprint_files(paths: Iterable[Path], *settings: object) -> str:
    """A hash of the files' names and sizes: quick, and the same after the folder is moved."""
    digest = hashlib.sha256(repr(settings).encode())
    for path in paths:
        digest.update(f"{path.name} {path.stat().st_size}\n".encode(errors="replace"))
    return digest.hexdigest()
