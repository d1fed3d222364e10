"""An analysis on disk: its page, its table of samples, and its figures as JSON."""

from pathlib import Path

from expframe.analysis.content import Analysis
from expframe.analysis.page import as_html
from expframe.interfaces.findings import Table
from expframe.migration import write_stored
from expframe.runs.markup import csv_text
from expframe.runs.overwriting import staged_files
from expframe.utils.files import write_atomically


def write_analysis(analysis: Analysis, folder: Path, overwrite: bool) -> Path:
    """Returns the page's path."""
    tables = [analysis.metrics, *(part for part in analysis.sections if isinstance(part, Table))]
    figures = {table.title: {"columns": table.columns, "rows": table.rows} for table in tables}
    samples = csv_text(list(analysis.columns), zip(*analysis.columns.values(), strict=True))
    with staged_files(folder, lambda path: False, overwrite) as staging:
        stem = staging / analysis.kind
        for suffix, text in {".html": as_html(analysis), ".csv": samples}.items():
            write_atomically(stem.with_suffix(suffix), text.encode(errors="backslashreplace"))
        write_stored("analysis", stem.with_suffix(".json"), {"tables": figures})
    return folder / f"{analysis.kind}.html"
