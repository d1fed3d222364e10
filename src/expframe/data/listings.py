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

_LITTER = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
SPLIT_NAMES = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}


def find_child(folder: Path, *names: str) -> Path | None:
    """The first of `names` that the folder holds, in any letter case."""
    children = _spellings(folder) if folder.is_dir() else {}
    return next(
        (folder / max(children[own]) for own in map(_plain, names) if own in children), None
    )


def list_folder(folder: Path) -> list[Path]:
    """Sorted, and without what operating systems leave behind. Empty if it is no folder."""
    children = sorted(folder.iterdir()) if folder.is_dir() else []
    return [child for child in children if not child.name.startswith(_LITTER)]


def list_files(folder: Path) -> list[Path]:
    """Likewise, the files at any depth."""
    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(_LITTER)]
        found += [Path(parent, name) for name in files if not name.startswith(_LITTER)]
    return sorted(found)


def split_folder(root: Path, split: str) -> Path | None:
    folder = find_child(root, *SPLIT_NAMES[split])
    return folder if folder and folder.is_dir() else None


def find_list(root: Path, split: str) -> Path:
    """`root/SPLIT.txt`. Where a data set has only a test split, that is used for validation."""
    names = [*SPLIT_NAMES[split], *(["test"] if split == "val" else [])]
    file = find_child(root, *(name + suffix for name in names for suffix in (".txt", ".csv")))
    if file is None:
        raise InputError(f"{root} has no {split}.txt. Name a list as dataset.{split}_file.")
    if file.stem.lower() not in SPLIT_NAMES[split]:
        log.info("There is no list for validation, so %s is used.", file)
    return file


def find_file(folders: Sequence[Path], name: str) -> Path | None:
    """The file that a list names, in the first folder that has it. Lists come from systems that
    write paths with backslashes, ignore letter case, or compose accents differently."""
    name = name.replace("\\", "/")
    # Some lists write a path below the root as if it were absolute.
    paths = [
        folder / form for form in dict.fromkeys((name, name.lstrip("/"))) for folder in folders
    ]
    # Unlike Path's, this function does not raise for a name that is too long.
    found = next(filter(os.path.isfile, paths), None)
    respelt = (_respelt(folder, name.lstrip("/")) for folder in folders)
    return found or next(filter(None, respelt), None)


def listed_file(folders: Sequence[Path], name: str, where: str) -> Path:
    """Likewise, where it must be there. `where` is the list's line."""
    if (found := find_file(folders, name)) is not None:
        return found
    if re.match(r"[A-Za-z]:[\\/]", name):
        raise InputError(f"{where}: {name} is on a Windows drive. Write it from the root down.")
    expected = folders[0] / name.replace("\\", "/")
    raise InputError(f"{where}: there is no {expected}. Check the name and the root.")


def _respelt(path: Path, name: str) -> Path | None:
    for part in Path(name).parts:
        if not os.path.isdir(path):  # noqa: PTH112
            return None
        spellings = (
            [".."]
            if part == ".."
            else _known_spellings(path, path.stat().st_mtime_ns).get(_plain(part), [])
        )
        if part not in spellings and len(spellings) != 1:
            return None
        path /= part if part in spellings else spellings[0]
    return path if path.is_file() else None


@lru_cache(maxsize=64)
def _known_spellings(folder: Path, changed_at: int) -> dict[str, list[str]]:
    return _spellings(folder)


def _spellings(folder: Path) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    for child in folder.iterdir():
        spellings.setdefault(_plain(child.name), []).append(child.name)
    return spellings


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def fingerprint_files(paths: Iterable[Path], *settings: object) -> str:
    """From the files' names and sizes, so that it is quick and survives a move."""
    digest = hashlib.sha256(repr(settings).encode())
    for path in paths:
        digest.update(f"{path.name} {path.stat().st_size}\n".encode(errors="replace"))
    return digest.hexdigest()
