"""A report as one HTML file that needs no network."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from expframe.gate.summaries import COLUMNS, verdict_notes, verdict_rows
from expframe.redaction import without_paths
from expframe.report.narrowing import narrowed
from expframe.report.tables import Cell, Report, Table
from expframe.runs.folder import RunFolder
from expframe.runs.html import data_url, offline_page

_ROWS_WITH_PICTURES = 3
_MAX_VERDICTS = 50


def as_html(report: Report) -> str:
    body = [
        "<h1>expframe report</h1>",
        _list(report.warnings, "warnings"),
        *(part for table in report.tables for part in _section(narrowed(table))),
        "<h2>Failed and unfinished runs</h2>" if report.problems else "",
        _list(report.problems, "problems"),
    ]
    return offline_page("expframe report", body, __package__)


def _section(table: Table) -> Iterator[str]:
    yield f"<h2>{escape(table.task)}</h2>"
    caption = table.caption.partition(": ")[2]
    yield f'<p class="note">{escape(caption[0].upper() + caption[1:])}.</p>'
    yield _table(table.columns, table.cells, sortable=True)
    yield from _curves(table)
    yield from _pictures(table)
    yield from _verdicts(table)


def _table(columns: Sequence[str], rows: Iterable[Sequence[Cell]], sortable: bool) -> str:
    head = "<th><button>{}</button></th>" if sortable else "<th>{}</th>"
    header = "".join(head.format(escape(column)) for column in columns)
    body = "\n".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    content = f"<thead><tr>{header}</tr></thead><tbody>{body}</tbody>"
    return f'<div class="wide"><table>{content}</table></div>'


def _cell(cell: Cell) -> str:
    number = "" if cell.number is None else f' data-number="{cell.number}"'
    return f"<td{number}>{escape(cell.text)}</td>"


def _curves(table: Table) -> Iterator[str]:
    from expframe.report.curves import COLOURS, curves_svg  # matplotlib is slow to import

    groups = [group for group in table.groups[: len(COLOURS)] if group.runs]
    charts = {name: curves_svg(groups, name) for name in (table.metric, "loss")}
    if not any(charts.values()):
        return
    yield "<h3>Curves</h3>"
    which = f" of the {len(groups)} best settings" if len(table.groups) > len(COLOURS) else ""
    yield f'<p class="note">The mean{which}, in a band of one standard deviation.</p>'
    yield '<div class="charts">'
    yield from (_image(svg, "svg+xml", f"{name} by epoch") for name, svg in charts.items() if svg)
    yield '</div><ul class="legend">'
    for row, colour in zip(range(len(groups)), COLOURS, strict=False):
        yield f'<li><i style="background:{colour}"></i>{escape(table.name_of(row))}</li>'
    yield "</ul>"


def _pictures(table: Table) -> Iterator[str]:
    shown = enumerate(table.groups[:_ROWS_WITH_PICTURES])
    by_row = {row: _latest_pictures(group.runs[0].folder) for row, group in shown if group.runs}
    if any(by_row.values()):
        yield "<h3>Samples</h3>"
    for row, pictures in by_row.items():
        if pictures:
            images = "".join(_image(png, "png", "a validation sample") for png in pictures)
            yield f"<figure><figcaption>{escape(table.name_of(row))}</figcaption>{images}</figure>"


def _latest_pictures(folder: RunFolder) -> list[bytes]:
    """The PNG files that the run's last evaluation drew into TensorBoard's events."""
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    by_tag: dict[str, bytes] = {}
    for stage in folder.read_result().get("stages", {}):
        for file in sorted((folder.tensorboard / stage).glob("events.out.tfevents.*")):
            for record in _picture_records(file):
                try:
                    values = Event.FromString(record).summary.value
                except DecodeError:
                    break
                by_tag |= {v.tag: v.image.encoded_image_string for v in values if v.image.width}
    return list(by_tag.values())


def _picture_records(file: Path) -> Iterator[bytes]:
    """The TFRecords that hold a picture. TensorBoard's reader checksums each byte in Python, which
    takes over a second for 5 MB."""
    size = file.stat().st_size
    with file.open("rb") as stream:
        while len(header := stream.read(12)) == 12:
            (length,) = struct.unpack_from("<Q", header)
            record = stream.read(min(length, size) + 4)[:-4]  # each part is followed by a checksum
            if b"samples/" in record[:200]:
                yield record


def _verdicts(table: Table) -> Iterator[str]:
    verdicts = [
        (f"{table.name_of(row)}, seed {run.seed}", verdict)
        for row, group in enumerate(table.groups)
        for run in group.runs
        if (verdict := run.result.get("gate"))
    ]
    if verdicts:
        yield "<h3>Gates</h3>"
    for name, verdict in sorted(verdicts, key=lambda named: named[1]["passed"])[:_MAX_VERDICTS]:
        outcome = "passed" if verdict["passed"] else "failed"
        yield f'<details class="{outcome}"><summary>{escape(name)}: {outcome}</summary>'
        rows = (list(map(Cell, row)) for row in verdict_rows(verdict, with_curves=False))
        if verdict["comparisons"]:
            yield _table(COLUMNS, rows, sortable=False)
        yield _list(without_paths([*verdict["failures"], *verdict_notes(verdict)]), "note")
        yield "</details>"


def _list(texts: Sequence[str], kind: str) -> str:
    items = "".join(f"<li>{escape(text)}</li>" for text in texts)
    return f'<ul class="{kind}">{items}</ul>' if items else ""


def _image(content: bytes, kind: str, description: str) -> str:
    source = data_url(content, kind)
    return f'<img src="{source}" alt="{escape(description)}">'
