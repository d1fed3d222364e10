"""Finding a data set's files, and reading the lists that name them."""

import csv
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
from expframe.files import read_text
from expframe.limits import MOST_LINE_LENGTH
from expframe.problems import reading_on

log = logging.getLogger(__name__)

Split = Literal["train", "val", "test"]

_LITTER = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
SPLIT_NAMES = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}


def find_child(folder: Path, *names: str) -> Path | None:
    """The first of `names` that the folder holds, in any letter case."""
    children = _spellings.__wrapped__(folder, 0) if folder.is_dir() else {}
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


def read_lines(file: Path) -> list[tuple[int, str]]:
    """The lines that are neither blank nor comments, with their numbers."""
    lines = read_text(file).split("\n")
    if max(map(len, lines)) > MOST_LINE_LENGTH:
        told = f"{file} has a line of over {MOST_LINE_LENGTH:,} characters."
        raise InputError(f"{told} Check that it is the right file, with one entry a line.")
    return [
        (number, line.strip(" "))
        for number, line in enumerate(lines, start=1)
        if line.strip(" \t,;") and not line.startswith("#")
    ]


def read_rows(file: Path) -> list[tuple[int, list[str]]]:
    """Each line's fields, which tabs, semicolons, commas or else spaces set apart. A field that
    holds the separator stands in double quotes."""
    # A spreadsheet may begin with a line that names its separator.
    lines = [(n, line) for n, line in read_lines(file) if not re.fullmatch('"?sep=."?', line)]
    bare = [re.sub(r'"[^"]*"', "", line.rstrip()) for _, line in lines]
    # A comma in a few names is no separator, and a few short rows do not undo one.
    common = (m for m in "\t;," if sum(m in line for line in bare) > len(bare) / 2)
    is_header = bool(bare) and "." not in bare[0]
    separator = next((m for m in "\t;," if m in bare[0]) if is_header else common, " ")
    rows = []
    for number, line in lines:
        text = line.replace("\t", " ") if separator == " " else line
        try:
            (cells,) = csv.reader([text], delimiter=separator, skipinitialspace=True)
        except csv.Error as error:
            raise InputError(f"{file}, line {number}: {error}. Is this a text file?") from None
        while cells and not cells[-1].strip():
            cells.pop()
        rows.append((number, [cell.strip() for cell in cells]))
    return rows


def read_path_rows(file: Path, columns: str) -> list[tuple[str, list[str]]]:
    """Where each line stands, and the files that it names: one for each word of `columns`. Further
    fields are dropped, and so is a header."""
    count, rows = len(columns.split()), []
    for position, (number, fields) in enumerate(read_rows(file)):
        if position == 0 and not any("." in field for field in fields):
            continue
        names = fields if all("." in f for f in fields[:count]) else _joined_at_spaces(fields)
        with reading_on():
            if len(names) < count:
                raise InputError(f"{file}, line {number}: write the files '{columns}'.")
            rows.append((f"{file}, line {number}", names[:count]))
    return rows


def _joined_at_spaces(fields: list[str]) -> list[str]:
    """Names with spaces and no quotes: each ends with a suffix."""
    names = re.findall(r"(.+?\.[A-Za-z]\w{1,3})(?: |$)|(None)", " ".join(fields))
    return [name or none for name, none in names]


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
            else _spellings(path, path.stat().st_mtime_ns).get(_plain(part), [])
        )
        if part not in spellings and len(spellings) != 1:
            return None
        path /= part if part in spellings else spellings[0]
    return path if path.is_file() else None


@lru_cache(maxsize=64)
def _spellings(folder: Path, changed: int) -> dict[str, list[str]]:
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
