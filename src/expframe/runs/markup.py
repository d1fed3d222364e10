"""Formatting numbers for tables, and escaping users' text for Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from expframe.utils.terminal import printable

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    **{char: f"{{{char}}}" for char in "[]*"},  # after a line break, these would be its options
    **{char: f"\\{char}" for char in "&%$#_{}"},
}


def format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) < 1000 else f"{value:.0f}"
    return "" if value is None else printable(str(value))


def markdown_text(text: str) -> str:
    # An underscore inside a word is plain already, and most names have one.
    special = r"[\\`*\[\]<>|#~&$@!]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", printable(" ".join(text.split())))


def markdown_list(items: Iterable[str]) -> str:
    return "".join(f"- {markdown_text(item)}\n" for item in items)


def markdown_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    header, *lines = (f"| {' | '.join(map(markdown_text, row))} |" for row in [columns, *rows])
    return "\n".join([header, "|---" * len(columns) + "|", *lines, ""])


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))


def csv_text(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """A byte order mark makes Excel read UTF-8."""
    writer = csv.writer(text := io.StringIO())
    writer.writerows(map(_escape_formula, row) for row in [columns, *rows])
    return ("" if text.getvalue().isascii() else "\ufeff") + text.getvalue()


def _escape_formula(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    is_formula = isinstance(value, str) and re.match(r"[\t\r]|\s*[=+\-@]", value)
    return f"'{value}" if is_formula else value
