"""A report as a file, in the format that its name asks for."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from expframe.errors import InputError
from expframe.report.page import as_html
from expframe.report.tables import Report, Table
from expframe.runs.markup import markdown_table, markdown_text
from expframe.runs.overwriting import require_replaceable
from expframe.utils.files import read_text, write_atomically

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after a line break, these would be its options
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
}


def as_markdown(report: Report) -> str:
    parts = []
    for table in report.tables:
        rows = ([cell.text for cell in row] for row in table.cells)
        parts += [f"{markdown_text(table.caption)}\n", markdown_table(table.columns, rows)]
    notes = "".join(f"- {markdown_text(note)}\n" for note in [*report.warnings, *report.problems])
    return "\n".join([*parts, notes] if notes else parts)


def as_csv(report: Report) -> str:
    """One table, with each number in a column of its own. The mark makes Excel read UTF-8."""
    rows = [row for table in report.tables for row in _plain_rows(table)]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return ("" if text.getvalue().isascii() else "\ufeff") + text.getvalue()


def as_latex(report: Report) -> str:
    def line(texts: list[str]) -> str:
        return " & ".join(map(_latex_text, texts)) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}."]
    lines += [f"% {' '.join(note.split())}" for note in [*report.warnings, *report.problems]]
    for table in report.tables:
        aligned = "l" * len(table.keys) + "r" * (len(table.columns) - len(table.keys))
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{_latex_text(table.caption)}}}"]
        lines += [rf"\begin{{tabular}}{{{aligned}}}", r"\toprule", line(table.columns), r"\midrule"]
        lines += [line([cell.text for cell in row]) for row in table.cells]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join([*lines, ""])


_FORMATS: dict[str, Callable[[Report], str]] = {
    ".html": as_html,
    ".md": as_markdown,
    ".csv": as_csv,
    ".tex": as_latex,
}

# Each spans the whole file, so that notes which merely quote a report are not taken for one.
_CAPTION, _END = "standard deviation over seeds", r"\\end.table.\n"
_FORMS = {
    ".html": r"<!doctype html>(.*\n){3}<title>expframe report</title>(?s:.*)</html>\n",
    ".md": rf"(.*{_CAPTION}.*\n\n(\|.*\|\n)+\n?)+(- .*\n)*",
    ".csv": r"task,(.*,)?seeds,.*from the best low,from the best high,verdict,(?s:.*)",
    ".tex": rf"(% .*\n)+(\\begin.table.\n.*\n.*{_CAPTION}.*\n((?!{_END}).*\n)+{_END})+",
}


def write_report(report: Report, path: Path, overwrite: bool) -> None:
    if (render := _FORMATS.get(path.suffix.lower())) is None:
        raise InputError(f"--out {path}: end the name with one of {', '.join(_FORMATS)}.")
    require_replaceable(path, "report", _is_report, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, render(report).encode(errors="backslashreplace"))


def _is_report(path: Path) -> bool:
    return re.fullmatch(_FORMS[path.suffix.lower()], read_text(path)) is not None


def _plain_rows(table: Table) -> list[dict[str, Any]]:
    return [
        {"task": table.task}
        | {
            column + ending: value
            for column, cell in zip(table.columns, row, strict=True)
            for ending, value in (
                cell.parts or {"": cell.text if cell.number is None else cell.number}
            ).items()
        }
        for row in table.cells
    ]


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    is_formula = isinstance(value, str) and re.match(r"[\t\r]|\s*[=+\-@]", value)
    return f"'{value}" if is_formula else value


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in " ".join(text.split()))
