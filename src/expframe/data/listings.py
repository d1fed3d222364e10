"""Finding a data set's files, and reading the lists that name them."""

import csv
import hashlib
import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from expframe.errors import InputError
from expframe.files import read_text

log = logging.getLogger(__name__)

_LITTER = (".", "__MACOSX")
SPLIT_NAMES = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}


def find_child(folder: Path, *names: str) -> Path | None:
    """The first of `names` that the folder holds, in any letter case."""
    children = {child.name.lower(): child for child in list_folder(folder)}
    return next((children[name.lower()] for name in names if name.lower() in children), None)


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
    return [
        (number, line.strip(" "))
        for number, line in enumerate(read_text(file).split("\n"), start=1)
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


def listed_file(folders: Sequence[Path], name: str, where: str) -> Path:
    """The file that a list names, in the first folder that has it. `where` is the list's line."""
    name = name.replace("\\", "/")
    # Some lists write a path below the root as if it were absolute.
    paths = [folder / form for form in (name, name.lstrip("/")) for folder in folders]
    if (found := next((path for path in paths if path.is_file()), None)) is None:
        raise InputError(f"{where}: there is no {paths[0]}. Check the name and the root.")
    return found


def fingerprint_files(paths: Iterable[Path], *settings: object) -> str:
    """From the files' names and sizes, so that it is quick and survives a move."""
    digest = hashlib.sha256(repr(settings).encode())
    for path in paths:
        digest.update(f"{path.name} {path.stat().st_size}\n".encode(errors="replace"))
    return digest.hexdigest()
