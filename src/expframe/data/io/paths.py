"""Finding a data set's files."""

import hashlib
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

from expframe.errors import InputError

log = logging.getLogger(__name__)

Split = Literal["train", "val", "test"]

_SYSTEM_FILES = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
SPLIT_NAMES = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}


class FileDataset:
    """A data set with some files for each sample, of which the first names it in messages."""

    _files: Sequence[Sequence[Path]]

    def __len__(self) -> int:
        return len(self._files)

    def describe(self, index: int) -> str:
        return str(self._files[index][0])


def find_child(folder: Path, *names: str) -> Path | None:
    """The first of `names` that the folder holds, in any letter case."""
    children = _children_by_name(folder) if folder.is_dir() else {}
    keys = map(_normalize_name, names)
    return next((folder / max(children[key]) for key in keys if key in children), None)


def list_folder(folder: Path) -> list[Path]:
    """A folder's entries, sorted, without hidden and system files. Empty if it is no folder."""
    children = sorted(folder.iterdir()) if folder.is_dir() else []
    return [child for child in children if not child.name.startswith(_SYSTEM_FILES)]


def list_files(folder: Path) -> list[Path]:
    """The files at any depth under a folder, sorted, without hidden and system files."""
    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(_SYSTEM_FILES)]
        found += [Path(parent, name) for name in files if not name.startswith(_SYSTEM_FILES)]
    return sorted(found)


def split_folder(root: Path, split: str) -> Path | None:
    folder = find_child(root, *SPLIT_NAMES[split])
    return folder if folder and folder.is_dir() else None


def has_split_folders(root: Path) -> bool:
    return any(split_folder(root, split) for split in SPLIT_NAMES)


def given_file(split: str, train: Path | None, val: Path | None, test: Path | None) -> Path | None:
    """Picks the split's file from a data set's `train_file`, `val_file` and `test_file`."""
    return {"train": train, "val": val, "test": test}[split]


def find_list(root: Path, split: str) -> Path:
    """`root/SPLIT.txt`. Where a data set has only a test split, that is used for validation."""
    names = (*SPLIT_NAMES[split], "test") if split == "val" else SPLIT_NAMES[split]
    file = find_child(root, *(name + suffix for name in names for suffix in (".txt", ".csv")))
    if file is None:
        raise InputError(f"{root} has no {split}.txt. Name a list as dataset.{split}_file.")
    if file.stem.lower() not in SPLIT_NAMES[split]:
        log.info("There is no list for validation, so %s is used.", file)
    return file


def find_annotation_files(
    root: Path, split: str, folders: Iterable[Path], pattern: str, suffix: str
) -> list[Path]:
    """The files in `folders` that match the regex `pattern`, in which SPLIT stands for the split's
    names. If there are none, the files in `root/SPLIT/` that end in `suffix`."""
    regex = re.compile(pattern.replace("SPLIT", "|".join(SPLIT_NAMES[split])), re.IGNORECASE)
    found = [file for path in folders for file in list_folder(path) if regex.fullmatch(file.name)]
    if not found and (folder := split_folder(root, split)):
        return [file for file in list_folder(folder) if file.suffix.lower() == suffix]
    return found


def find_file(folders: Sequence[Path], name: str) -> Path | None:
    """The file that a list names, in the first folder that has it. Lists come from systems that
    write paths with backslashes, ignore letter case, or compose accents differently."""
    name = name.replace("\\", "/")
    # Some lists write a path below the root as if it were absolute.
    forms = dict.fromkeys((name, name.lstrip("/")))
    paths = [folder / form for form in forms for folder in folders]
    # Unlike Path.is_file, os.path.isfile does not raise for a name that is too long.
    found = next(filter(os.path.isfile, paths), None)
    inexact = (_find_ignoring_case(folder, name.lstrip("/")) for folder in folders)
    return found or next(filter(None, inexact), None)


def require_file(folders: Sequence[Path], name: str, where: str) -> Path:
    """`find_file` for a file that must exist. `where` names the list's line for the error."""
    if (found := find_file(folders, name)) is not None:
        return found
    if re.match(r"[A-Za-z]:[\\/]", name):
        raise InputError(f"{where}: {name} is on a Windows drive. Write it from the root down.")
    expected = folders[0] / name.replace("\\", "/")
    raise InputError(f"{where}: there is no {expected}. Check the name and the root.")


def _find_ignoring_case(path: Path, name: str) -> Path | None:
    for part in Path(name).parts:
        if not os.path.isdir(path):  # noqa: PTH112
            return None
        spellings = [".."]
        if part != "..":
            children = _cached_children_by_name(path, path.stat().st_mtime_ns)
            spellings = children.get(_normalize_name(part), [])
        if part not in spellings and len(spellings) != 1:
            return None
        path /= part if part in spellings else spellings[0]
    return path if path.is_file() else None


@lru_cache(maxsize=64)
def _cached_children_by_name(folder: Path, mtime_ns: int) -> dict[str, list[str]]:
    return _children_by_name(folder)


def _children_by_name(folder: Path) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    for child in folder.iterdir():
        spellings.setdefault(_normalize_name(child.name), []).append(child.name)
    return spellings


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def fingerprint_files(paths: Iterable[Path], *settings: object) -> str:
    """A hash of the files' names and sizes: quick, and the same after the folder is moved."""
    digest = hashlib.sha256(repr(settings).encode())
    for path in paths:
        digest.update(f"{path.name} {path.stat().st_size}\n".encode(errors="replace"))
    return digest.hexdigest()
