"""`expframe runs`: a line for each run under a folder."""

import os
import shutil
import sys
from pathlib import Path

from rich.cells import cell_len, set_cell_size

from expframe.cli.arguments import Arguments
from expframe.errors import InputError
from expframe.runs.console import show
from expframe.runs.listing import ListedRun, chosen
from expframe.runs.markup import format_cell
from expframe.runs.search import find_runs

_TITLES = ["folder", "date", "status", "overrides", "metric", "tags"]
_GAP, _NARROWEST = "  ", 4


def list_runs(args: Arguments) -> None:
    if word := next((w for w in args.overrides if "=" in w and not Path(w).exists()), None):
        raise InputError(f"`expframe runs` takes folders. To filter, write --where {word}")
    folders = [Path(word).expanduser() for word in args.overrides or ["."]]
    runs = chosen(
        list(map(ListedRun.read, find_runs(folders))), args.where or [], args.sort or "date"
    )
    rows = [_TITLES, *(_cells(run, args.sort) for run in runs)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if sys.stdout.isatty() or "COLUMNS" in os.environ:
        room = shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1)
        while sum(widths) > room and max(widths) > _NARROWEST:
            widths[widths.index(max(widths))] -= 1
    show(*(_line(row, widths) for row in rows))


def _cells(run: ListedRun, sorted_by: str | None) -> list[str]:
    metrics, relative = run.result.get("metrics", {}), os.path.relpath(run.folder.path)
    name = sorted_by if sorted_by in metrics else run.result.get("monitor")
    cells = [
        min(relative, str(run.folder.path), key=len),
        f"{run.started:%Y-%m-%d %H:%M}",
        run.status,
        " ".join(run.overrides),
        f"{name} {format_cell(metrics[name])}" if name in metrics else "",
        ",".join(run.result.get("tags", [])),
    ]
    return [" ".join(format_cell(cell).split()) for cell in cells]


def _line(cells: list[str], widths: list[int]) -> str:
    """A folder and a metric keep their ends, and the others their starts."""
    fitted = []
    for title, cell, width in zip(_TITLES, cells, widths, strict=True):
        step = -1 if title in ("folder", "metric") else 1
        if cell_len(cell) > width:
            cell = (set_cell_size(cell[::step], width - 1) + "…")[::step]
        fitted.append(set_cell_size(cell, width))
    return _GAP.join(fitted).rstrip()
