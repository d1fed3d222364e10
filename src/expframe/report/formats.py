"""A report as a file, in the format that its name asks for."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from expframe.errors import InputError
from expframe.report.narrowing import narrowed
from expframe.report.page import as_html
from expframe.report.tables import Report, Table
from expframe.runs.markup import csv_text, latex_text, markdown_list, markdown_table, markdown_text
from expframe.runs.overwriting import require_replaceable
from expframe.utils.files import read_text, write_atomically


def as_markdown(report: Report) -> str:
    parts = []
    for table in map(narrowed, report.tables):
        rows = ([cell.text for cell in row] for row in table.cells)
        parts += [f"{markdown_text(table.caption)}\n", markdown_table(table.columns, rows)]
    notes = markdown_list([*report.warnings, *report.problems])
    return "\n".join([*parts, notes] if notes else parts)


def as_csv(report: Report) -> str:
    """One table, with a column for each number."""
    rows = [row for table in report.tables for row in _csv_rows(table)]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return csv_text(columns, (map(row.get, columns) for row in rows))


def as_latex(report: Report) -> str:
    def line(texts: list[str]) -> str:
        return " & ".join(map(latex_text, texts)) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}."]
    lines += [f"% {' '.join(note.split())}" for note in [*report.warnings, *report.problems]]
    for table in report.tables:
        aligned = "l" * len(table.keys) + "r" * (len(table.columns) - len(table.keys))
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{latex_text(table.caption)}}}"]
        lines += [rf"\begin{{tabular}}{{{aligned}}}", r"\toprule", line(table.columns), r"\midrule"]
        lines += [line([cell.text for cell in row]) for row in table.cells]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join([*lines, ""])


_RENDERERS: dict[str, Callable[[Report], str]] = {
    ".html": as_html,
    ".md": as_markdown,
    ".csv": as_csv,
    ".tex": as_latex,
}

# Each pattern spans the whole file, so that notes that quote a report are not taken for one.
_CAPTION, _END = "standard deviation over (?:seeds|folds)", r"\\end.table.\n"
_REPORT_PATTERNS = {
    ".html": r"<!doctype html>(.*\n){3}<title>expframe report</title>(?s:.*)</html>\n",
    ".md": rf"(.*{_CAPTION}.*\n\n(\|.*\|\n)+\n?)+(- .*\n)*",
    ".csv": r"task,(.*,)?seeds,.*from the best low,from the best high,verdict,(?s:.*)",
    ".tex": rf"(% .*\n)+(\\begin.table.\n.*\n.*{_CAPTION}.*\n((?!{_END}).*\n)+{_END})+",
}


def write_report(report: Report, path: Path, overwrite: bool) -> None:
    if (render := _RENDERERS.get(path.suffix.lower())) is None:
        raise InputError(f"--out {path}: end the name with one of {', '.join(_RENDERERS)}.")
    require_replaceable(path, "report", _is_report, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, render(report).encode(errors="backslashreplace"))


def _is_report(path: Path) -> bool:
    return re.fullmatch(_REPORT_PATTERNS[path.suffix.lower()], read_text(path)) is not None


def _csv_rows(table: Table) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{"task": table.task} for _ in table.cells]
    for row, cells in zip(rows, table.cells, strict=True):
        for column, cell in zip(table.columns, cells, strict=True):
            parts = cell.parts or {"": cell.text if cell.number is None else cell.number}
            row |= {column + suffix: value for suffix, value in parts.items()}
    return rows
