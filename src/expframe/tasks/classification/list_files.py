"""Lists of images with their classes: plain lines, or a table whose header names its columns."""

import csv
import re
from collections.abc import Callable
from pathlib import Path

from expframe import InputError
from expframe.data.listings import listed_file
from expframe.data.lists import read_lines
from expframe.problems import reading_on

Labelled = list[tuple[Path, str]]
LineReader = Callable[[str], tuple[str, str] | None]

_PLAIN = re.compile(
    r'"?(?P<path>.+?\.\w{3,4})"?(?=[\s,;])\s*+[,;]?\s*+(?P<label>"[^"]+"|[^",;\t]+)[\s,;]*'
)
_PATH_COLUMNS = ("path", "filepath", "file", "filename", "image")
_CLASS_COLUMNS = ("label", "class", "category")


def read_list(root: Path, file: Path) -> Labelled:
    lines = [(number, line) for number, line in read_lines(file) if not line.startswith("sep=")]
    read_line = _reader_for_header(lines[0][1]) if lines else None
    labelled: Labelled = []
    for number, line in lines[1:] if read_line else lines:
        with reading_on():
            if (entry := (read_line or _read_plain)(line)) is None:
                raise InputError(
                    f"{file}, line {number}: write an image's path and its class, and no more. "
                    "Or begin the file with a header that names the columns 'path' and 'label'."
                )
            labelled.append((listed_file([root], entry[0], f"{file}, line {number}"), entry[1]))
    if not labelled:
        raise InputError(f"{file} lists no images. Write a path and a class on each line.")
    return labelled


def _read_plain(line: str) -> tuple[str, str] | None:
    match = _PLAIN.fullmatch(line)
    return (match["path"], match["label"].strip('" ')) if match else None


def _reader_for_header(header: str) -> LineReader | None:
    """None if the line is no header."""
    delimiter = max("\t;,", key=header.count) if re.search("[\t;,]", header) else " "

    def cells(line: str) -> list[str]:
        (row,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        return [cell.strip() for cell in row]

    names = [re.sub(r"[\s_]", "", name.lower()) for name in cells(header)]
    path_at = next((names.index(name) for name in _PATH_COLUMNS if name in names), None)
    class_at = next((names.index(name) for name in _CLASS_COLUMNS if name in names), None)
    if path_at is None or class_at is None:
        return None

    def read_row(line: str) -> tuple[str, str] | None:
        row = cells(line)
        is_whole = len(row) > max(path_at, class_at) and not any(row[len(names) :])
        return (row[path_at], row[class_at]) if is_whole and row[class_at] else None

    return read_row
