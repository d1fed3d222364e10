"""Lists and tables: text files with one entry a line, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal

from expframe.data.io.locator import SUFFIX, FileLocator
from expframe.data.io.paths import PIXEL_SUFFIXES, is_file
from expframe.errors import InputError, suggest
from expframe.utils.files import read_text
from expframe.utils.limits import MAX_LINE_LENGTH
from expframe.utils.problems import read_each

Separator = Literal["tab", "semicolon", "comma", "space"]
Line = tuple[int, str]

PATH_TITLES = ["path", "filepath", "file", "filename", "image", "img"]
PATH_TITLES += ["imagepath", "imagename", "imageid", "id"]
LABEL_TITLES = ["label", "class", "category", "classname", "labels"]

_MARKS: dict[Separator, str] = {"tab": "\t", "semicolon": ";", "comma": ",", "space": " "}
_FILE = f"(?i:{'|'.join(map(re.escape, PIXEL_SUFFIXES))})"
_WHOLE_CELL = re.compile(rf".*{_FILE}|[-+]?\d*+([.,]\d+)?([eE][-+]?\d+)?")
_UNCUT_CELL = re.compile(rf"{_FILE}[\s,;]|[,;]$")
_BLANK = re.compile(r'("?sep=.?)?[\s,;"]*')
_TOTAL = re.compile(r'[\s,;"]*(grand )?(total|sum)s?([\s,;:"]|$)', re.IGNORECASE)
_LINES_TRIED, _MAX_TITLE_LINES = 200, 10


@dataclass(frozen=True)
class Columns:
    titles: Mapping[str, Sequence[str]]  # by which a header names each, the likeliest first
    files: int = 1  # how many of the first columns name files
    may_be_none: bool = False  # whether the last of those may say None. Such a row has no files.
    needs_header: bool = False
    optional: Sequence[str] = ()  # the columns that a header may lack


@dataclass(slots=True)
class Row:
    where: str
    cells: list[str]  # one for each column
    extra: Sequence[str] = ()  # the further cells of a table whose columns are in order
    has_spaces: bool = False  # between its cells, so that a text may go on in `extra`
    files: Sequence[Path] = ()


def read_lines(file: Path, with_comments: bool = False) -> list[Line]:
    """The lines that are not blank, with their numbers. A spreadsheet's `sep=,` is left out."""
    lines = read_text(file).split("\n")
    if max(map(len, lines)) > MAX_LINE_LENGTH:
        message = f"{file} has a line of over {MAX_LINE_LENGTH:,} characters."
        raise InputError(f"{message} Check that it is the right file, with one entry a line.")
    return [
        (number, line.strip(" "))
        for number, line in enumerate(lines, start=1)
        if not _BLANK.fullmatch(line) and (with_comments or line[0] != "#")
    ]


def read_rows(file: Path) -> list[tuple[int, list[str]]]:
    """Each line's number and cells, for a format that has no header."""
    mark = _find_mark(file, lines := read_lines(file))
    return [(number, _split(line, mark)) for number, line in lines]


def read_table(
    file: Path,
    root: Path,
    columns: Columns,
    separator: Separator | None = None,
    chosen: Mapping[str, str | int] | None = None,
    usual: Sequence[Path] = (),
) -> list[Row]:
    """The rows of a list of files, with those located. `chosen` has the user's own title or
    position for a column."""
    every_line, given = read_lines(file, with_comments=True), _MARKS[separator] if separator else ""
    lines = [line for line in every_line if not line[1].startswith("#")]
    header, mark, positions = _find_header(file, lines, columns, chosen or {}, given)
    if header:
        lines = [line for line in lines if line[0] > header[0] and line[1] != header[1]]
    else:
        mark = given or _find_mark(file, lines)
        lines = lines[_count_titles(lines, mark, columns) :]
    if lines and _TOTAL.match(lines[-1][1]) and not re.search(_FILE, lines[-1][1]):
        lines.pop()
    if header and lines and (name := next(iter(columns.titles))) not in (chosen or ()):
        _refuse_unread_names(file, _split(lines[0][1], mark), positions, name)
    width = len(_split(header[1], mark, keep_empty=True)) if header else None
    is_in_order = positions == list(range(width or len(positions))) and not columns.needs_header

    def read_row(line: Line) -> Row:
        where, cells, extra = f"{file}, line {line[0]}", _split(line[1], mark), list[str]()
        if is_in_order and not chosen:
            cells = _rejoin_names(cells, columns.files) if mark == " " else cells
            extra = cells[len(positions) :]
        elif width and len(cells) > width:
            remedy = "Put a value that holds the separator in double quotes."
            raise InputError(f"{where} has more cells than the header. {remedy}")
        cells = [cells[at] if at is not None and at < len(cells) else "" for at in positions]
        if not all(cells[: columns.files]):
            raise InputError(f"{where}: write '{' '.join(columns.titles)}'.")
        return Row(where, cells, extra, mark == " ")

    def names_in(row: Row) -> list[str]:
        names = row.cells[: columns.files]
        return [] if columns.may_be_none and names[-1] == "None" else names

    def with_files(row: Row) -> Row:
        row.files = list(map(locate, names_in(row)))
        return row

    rows = read_each(read_row, lines)
    locate = FileLocator((name for row in rows for name in names_in(row)), root, file, usual)
    for number, line in sorted(set(every_line) - set(lines)):
        first = locate("".join(_split(line, mark)[positions[0] :][:1]))
        if is_file(first) and not (header and line == header[1]):
            raise InputError(
                f"{file}, line {number} looks like a title, a total or a comment, and names the "
                f"file {first}. Remove it, or write that name in full and in double quotes."
            )
    return read_each(with_files, rows)


def _split(line: str, mark: str, keep_empty: bool = False) -> list[str]:
    text = line.replace("\t", " ").replace("\xa0", " ") if mark == " " else line
    (cells,) = csv.reader([text], delimiter=mark, skipinitialspace=True)
    while cells and not keep_empty and not cells[-1].strip():
        cells.pop()
    return [cell.strip() for cell in cells]


def _find_mark(file: Path, lines: Sequence[Line]) -> str:
    """The separator that leaves file names and numbers whole, each in a cell of its own."""
    texts = [text for _, text in lines[:_LINES_TRIED]]
    if not (marks := [mark for mark in "\t;," if any(mark in text for text in texts)]):
        return " "
    readings = {mark: [_split(text, mark) for text in texts] for mark in (*marks, " ")}
    scores = {mark: sum(map(_score, reading)) for mark, reading in readings.items()}
    best, second, *_ = sorted(scores, key=lambda mark: -scores[mark])
    if best != "\t" and scores[best] == scores[second] > 0 and readings[best] != readings[second]:
        first, other = (name for name, mark in _MARKS.items() if mark in (best, second))
        raise InputError(
            f"{file} can be cut at each {first} or at each {other}, as in '{texts[0]}'. "
            f"Set dataset.separator={first} or {other}."
        )
    return best


def _score(cells: Sequence[str]) -> float:
    if len(cells) < 2 or any(map(_UNCUT_CELL.search, cells)):
        return 0
    return 1 + sum(bool(cell and _WHOLE_CELL.fullmatch(cell)) for cell in cells) / len(cells)


def _plain(title: str) -> str:
    return re.sub(r"[\s_-]", "", title.lower())


def _find_header(
    file: Path, lines: Sequence[Line], columns: Columns, chosen: Mapping[str, str | int], given: str
) -> tuple[Line | None, str, list[int | None]]:
    """The line that names the columns if there is one, its separator, and their positions."""
    for name in chosen.keys() - columns.titles.keys():
        raise InputError(f"dataset.columns: there is no '{name}'. {suggest(name, columns.titles)}")
    numbered = {name: at - 1 for name, at in chosen.items() if isinstance(at, int)}
    wanted = {**columns.titles, **{name: [_plain(str(title))] for name, title in chosen.items()}}
    missing = required = [name for name in wanted if name not in (*columns.optional, *numbered)]
    for line in takewhile(lambda line: not re.search(_FILE, line[1]), lines[:_MAX_TITLE_LINES]):
        for mark in given or _MARKS.values():
            titles = list(map(_plain, _split(line[1], mark)))
            known = {name: [t for t in wanted[name] if t in titles] for name in wanted}
            found = {n: titles.index(known[n][0]) for n in wanted if known[n] and n not in numbered}
            missing = min(missing, [name for name in required if name not in found], key=len)
            if found and not missing:
                if twice := [titles[at] for at in found.values() if titles.count(titles[at]) > 1]:
                    raise InputError(f"{file} has two columns '{twice[0]}'. Rename one.")
                return line, mark, list(map((found | numbered).get, wanted))
    if missing and (columns.needs_header or len(numbered) < len(chosen)):
        raise InputError(
            f"{file} has no column {', '.join(missing)}. Name them in its first line, or give "
            f"their titles or positions, as in 'dataset.columns={{{missing[0]}:2}}'."
        )
    in_order = {} if columns.needs_header else {name: at for at, name in enumerate(wanted)}
    return None, "", list(map((in_order | numbered).get, wanted))


def _refuse_unread_names(
    file: Path, cells: Sequence[str], positions: Sequence[int | None], column: str
) -> None:
    """A column such as `id` may only number the rows, and still find files."""
    named = [at for at, cell in enumerate(cells) if re.search(f"{_FILE}$", cell)]
    if named and set(named).isdisjoint(positions):
        raise InputError(
            f"{file} has names such as '{cells[named[0]]}' in a column whose title is not known. "
            f"Name the column of the files, as in 'dataset.columns={{{column}:{named[0] + 1}}}'."
        )


def _count_titles(lines: Sequence[Line], mark: str, columns: Columns) -> int:
    """The first lines that name no file, and differ in form from the rest."""
    known = {*PATH_TITLES, *LABEL_TITLES, *columns.titles}
    texts = [text for _, text in lines[:_LINES_TRIED]]
    has_suffixes = any(re.search(_FILE, text) for text in texts)
    first, last_cells = texts[: _MAX_TITLE_LINES + 1], [_split(text, mark)[-1:] for text in texts]

    def is_title(text: str) -> bool:
        cells = _split(text, mark)
        has_class = last_cells.count(cells[-1:]) > 1  # as the lines below have it
        is_unlike = has_suffixes or len(cells) < 2 or not known.isdisjoint(map(_plain, cells))
        return is_unlike and not has_class and not re.search(rf"{SUFFIX}\b|[^\W\d][/\\]\w", text)

    return count if (count := len(list(takewhile(is_title, first)))) < len(first) else 0


def _rejoin_names(cells: list[str], count: int) -> list[str]:
    """Joins the words of the first `count` names, each of which ends with a suffix or is None."""
    for start in range(min(count, len(cells))):
        ends = (n for n in range(start, len(cells)) if re.search(f"{_FILE}$|^None$", cells[n]))
        if (end := next(ends, start)) > start:
            cells[start : end + 1] = [" ".join(cells[start : end + 1])]
    return cells
