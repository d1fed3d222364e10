"""Lists and tables: text files with one entry a line, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from expframe.data.io.paths import require_file
from expframe.errors import InputError
from expframe.utils.files import read_text
from expframe.utils.limits import MAX_LINE_LENGTH
from expframe.utils.problems import reading_on

_SEPARATORS = "\t;,"
# The header titles by which each column is known, the likeliest first.
_COLUMN_TITLES = {
    "path": ("path", "filepath", "file", "filename", "image"),
    "label": ("label", "class", "category", "classname"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "width": ("width",),
    "height": ("height",),
}


def read_lines(file: Path) -> list[tuple[int, str]]:
    """The lines that are neither blank nor comments, with their numbers."""
    lines = read_text(file).split("\n")
    if max(map(len, lines)) > MAX_LINE_LENGTH:
        message = f"{file} has a line of over {MAX_LINE_LENGTH:,} characters."
        raise InputError(f"{message} Check that it is the right file, with one entry a line.")
    return [
        (number, line.strip(" "))
        for number, line in enumerate(lines, start=1)
        if line.strip(" \t,;") and not line.startswith("#")
    ]


def read_data_lines(file: Path) -> list[tuple[int, str]]:
    """`read_lines` without the `sep=,` line with which a spreadsheet names its separator."""
    return [row for row in read_lines(file) if not re.fullmatch(r'"?sep=.?"?[\s,;]*', row[1])]


def read_rows(file: Path) -> list[tuple[int, list[str]]]:
    """Each line's number and fields. The separator is a tab, semicolon, comma or else a space, and
    a field that contains it stands in double quotes."""
    lines = [row for row in read_lines(file) if not re.fullmatch('"?sep=."?', row[1])]
    unquoted = [_without_quoted(line) for _, line in lines]
    # A header, which names no file, shows the separator. Otherwise most lines must contain it.
    voters = unquoted[:1] if unquoted and "." not in unquoted[0] else unquoted
    separator = next((s for s in _SEPARATORS if sum(s in v for v in voters) > len(voters) / 2), " ")
    return [(number, _split_line(file, number, line, separator)) for number, line in lines]


class Table:
    """A file whose first line names its columns. `columns` has the position of each known one.
    Where two titles fit a column, one of `preferred_titles` wins."""

    def __init__(self, file: Path, preferred_titles: Sequence[str] = ()) -> None:
        self.file, self.columns = file, dict[str, int]()
        (number, header), *self._lines = read_data_lines(file) or [(0, "")]
        for separator in [s for s in _SEPARATORS if s in _without_quoted(header)] or [" "]:
            cells = _split_line(file, number, header, separator, keep_empty=True)
            columns = _find_columns(cells, preferred_titles)
            if len(columns) >= len(self.columns):
                self.columns, self._separator, self._width = columns, separator, len(cells)

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each line's number, and its cells by column. An absent cell or column is empty."""
        for number, line in self._lines:
            cells = _split_line(self.file, number, line, self._separator)
            with reading_on():
                if len(cells) > self._width:
                    raise InputError(
                        f"{self.file}, line {number} has more cells than the header. "
                        "Put a value that holds the separator in double quotes."
                    )
                row = {name: cells[at] for name, at in self.columns.items() if at < len(cells)}
                yield number, dict.fromkeys(_COLUMN_TITLES, "") | row


def _without_quoted(line: str) -> str:
    return re.sub(r'"[^"]*"', "", line.rstrip())


def _find_columns(header: list[str], preferred_titles: Sequence[str]) -> dict[str, int]:
    titles, columns = [re.sub(r"[\s_-]", "", cell.lower()) for cell in header], {}
    for column, known in _COLUMN_TITLES.items():
        if fitting := [t for t in (*preferred_titles, *known) if t in known and t in titles]:
            columns[column] = titles.index(fitting[0])
    return columns


def _split_line(
    file: Path, number: int, line: str, separator: str, keep_empty: bool = False
) -> list[str]:
    """A line's cells. Empty ones at its end are dropped, unless `keep_empty`."""
    text = line.replace("\t", " ") if separator == " " else line
    try:
        (cells,) = csv.reader([text], delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise InputError(f"{file}, line {number}: {error}. Is this a text file?") from None
    while cells and not keep_empty and not cells[-1].strip():
        cells.pop()
    return [cell.strip() for cell in cells]


def read_file_list(root: Path, file: Path, columns: str, optional: str = "") -> list[list[Path]]:
    """The files that each line names, one for each word of `columns`, relative to `root` or to the
    list. A header and further fields are ignored. A line with `None` in the column `optional`
    gives no files."""
    titles, rows = columns.split(), []
    for position, (number, fields) in enumerate(read_rows(file)):
        if position == 0 and not any("." in field for field in fields):
            continue
        names = fields if all("." in f for f in fields[: len(titles)]) else _rejoin_names(fields)
        where, names = f"{file}, line {number}", names[: len(titles)]
        with reading_on():
            if len(names) < len(titles):
                raise InputError(f"{where}: write the files '{columns}'.")
            if optional and names[titles.index(optional)] == "None":
                names = []
            rows.append([require_file([root, file.parent], name, where) for name in names])
    return rows


def _rejoin_names(fields: list[str]) -> list[str]:
    """Rejoins unquoted names that were split at their spaces. Each ends with a file suffix."""
    names = re.findall(r"(.+?\.[A-Za-z]\w{1,3})(?: |$)|(None)", " ".join(fields))
    return [name or none for name, none in names]
