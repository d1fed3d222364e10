"""An analysis as one HTML file that needs no network. Its script draws the samples from JSON."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from itertools import chain, groupby, zip_longest
from typing import Any

from matplotlib.figure import Figure

from expframe.analysis.content import Analysis
from expframe.interfaces.findings import Chart, Table, Where
from expframe.runs.html import data_url, offline_page
from expframe.runs.markup import format_cell

_MAX_PICTURES, _MAX_PICTURE_BYTES, _PICTURE_SIZE = 1000, 10_000_000, (900, 600)
_FIRST_OF_EACH_END, _FIRST_OF_EACH_LINK = 48, 50
_MAX_SAMPLES_BYTES = 9_000_000


def as_html(analysis: Analysis) -> str:
    listed = _listed(analysis)
    pictures = _pictures(analysis)
    kept = sorted({*listed, *pictures})
    content = {
        "columns": list(analysis.columns),
        "rows": [_row(analysis, position) for position in kept],
        "pictures": [pictures.get(position, 0) for position in kept],
        "ranking": analysis.ranking,
    }
    count = len(analysis.columns["sample"])
    notes = [f"{len(pictures):,} of {count:,} samples have a picture."] * (len(pictures) < count)
    notes += [f"{len(kept):,} are listed here, and all in the CSV file."] * (len(kept) < count)
    low, high = map(escape, analysis.ends)
    body = [
        f"<h1>{escape(analysis.title)}</h1>",
        *(f'<p class="summary">{escape(line)}</p>' for line in analysis.summary),
        '<div class="sections">',
        *_sections([analysis.metrics, *analysis.sections]),
        '</div><h2 id="samples">Samples</h2><div class="controls">',
        f'<button id="worst">{low}</button><button id="best">{high}</button>',
        '<label>Sort by <select id="sort"></select></label><button id="reverse">reverse</button>',
        '<input id="filter" type="search" aria-label="Filter" placeholder="Name or COLUMN<1">',
        '<button id="where" hidden></button><span id="count"></span></div>',
        f'<p class="note">{" ".join(notes)}</p>',
        '<div id="gallery"></div><button id="more">more</button>',
        '<script id="content" type="application/json">',
        json.dumps(content, separators=(",", ":")).replace("<", "\\u003c") + "</script>",
    ]
    return offline_page(f"expframe {analysis.kind}", body, __package__)


def _row(analysis: Analysis, position: int) -> list[Any]:
    values = (column[position] for column in analysis.columns.values())
    return [float(f"{value:.4g}") if isinstance(value, float) else value for value in values]


def _listed(analysis: Analysis) -> list[int]:
    """All samples, or as many from both ends of the ranking as the page has room for."""
    order = analysis.worst_first
    size = len(json.dumps([_row(analysis, n) for n in order[:200]])) / len(order[:200])
    half = int(_MAX_SAMPLES_BYTES / size) // 2
    return order[:half] + order[-half:]


def _pictures(analysis: Analysis) -> dict[int, str]:
    """Both ends of the ranking, the first samples behind each link, and then from the worst on."""
    order = analysis.worst_first
    ranked = [n for n in order if analysis.columns[analysis.ranking[0]][n] is not None]
    ends = zip(ranked[:_FIRST_OF_EACH_END], ranked[::-1], strict=False)
    linked = zip_longest(*(own[:_FIRST_OF_EACH_LINK] for own in _behind_links(analysis, order)))
    wanted = dict.fromkeys(n for n in chain(*ends, *linked, order) if n is not None)
    pictures, size = {}, 0
    for position in list(wanted)[:_MAX_PICTURES]:
        if size > _MAX_PICTURE_BYTES or (picture := analysis.draw(position)) is None:
            continue
        (picture := picture.convert("RGB")).thumbnail(_PICTURE_SIZE)
        picture.save(content := io.BytesIO(), "JPEG", quality=80)
        pictures[position] = data_url(content.getvalue(), "jpeg")
        size += len(pictures[position])
    return pictures


def _behind_links(analysis: Analysis, order: Sequence[int]) -> Iterator[list[int]]:
    tables = (part for part in analysis.sections if isinstance(part, Table))
    links = [where for table in tables for where in table.links.values()]
    for keys, alike in groupby(links, tuple):
        members = defaultdict(list)
        for position in order:
            members[tuple(analysis.columns[key][position] for key in keys)].append(position)
        yield from (members[tuple(where.values())] for where in alike)


def _sections(parts: Sequence[Table | Chart]) -> Iterator[str]:
    for part in parts:
        yield f"<section><h2>{escape(part.title)}</h2>"
        yield _table(part) if isinstance(part, Table) else _chart(part)
        yield "</section>"


def _table(table: Table) -> str:
    head = "".join(f"<th><span>{escape(column)}</span></th>" for column in table.columns)
    rows = []
    for number, row in enumerate(table.rows):
        total = sum(filter(None, row[1:])) if table.is_matrix else 0
        cells = (_cell(v, table.links.get((number, n)), total) for n, v in enumerate(row))
        rows.append(f"<tr>{''.join(cells)}</tr>")
    kind = "matrix" if table.is_matrix else "figures"
    return (
        f'<p class="note">{escape(table.note)}</p><div class="scrolling"><table class="{kind}">'
        f"<thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table></div>"
    )


def _cell(value: Any, where: Where | None, total: float) -> str:
    text = escape(format_cell(value))
    if where:
        text = f'<button data-where="{escape(json.dumps(where))}">{text}</button>'
    if isinstance(value, str) or value is None:
        return f"<td>{text}</td>"
    shade = (
        f' style="background:rgb(0 114 178/{0.6 * (value / total) ** 0.5:.2f})"' if total else ""
    )
    return f'<td class="number"{shade}>{text}</td>'


def _chart(chart: Chart) -> str:
    axes = (figure := Figure(figsize=(3.6, 2.5), layout="constrained")).subplots()
    for (name, values), colour in zip(chart.lines.items(), ("#0072b2", "#e69f00"), strict=False):
        axes.plot(chart.x, values, label=name, color=colour, marker="." * (len(values) < 20))
    axes.set_xlabel(chart.x_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return f'<img src="{data_url(svg.getvalue(), "svg+xml")}" alt="{escape(chart.title)}">'
