"""Text files with an entry a line, as people and spreadsheets save them."""

import csv
import re
from pathlib import Path

from expframe.errors import InputError
from expframe.files import read_text
from expframe.limits import MOST_LINE_LENGTH
from expframe.problems import reading_on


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
