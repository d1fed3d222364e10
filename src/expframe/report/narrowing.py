"""A table of mixed runs, cut down to what a person can read."""

from dataclasses import replace

from expframe.report.tables import MAX_KEYS, Cell, Table

_MAX_SETTING_LENGTH = 40


def narrowed(table: Table, max_metrics: int | None = None) -> Table:
    """The caption says how many columns are left out."""
    count, columns = len(table.keys), table.columns
    keys = _telling_keys(table) if count > MAX_KEYS else list(range(count))
    others = range(columns.index("verdict", count) + 1, columns.index("time", count))
    idle = others[max_metrics - 1 :] if max_metrics else range(0)
    kept = keys + [n for n in range(count, len(columns)) if n not in idle]
    counts = {"keys that differ": count - len(keys), "metrics": len(idle)}
    lacking = " and ".join(f"{number} more {what}" for what, number in counts.items() if number)
    return replace(
        table,
        caption=table.caption + f". A CSV report has {lacking}" * bool(lacking),
        keys=[table.keys[n] for n in keys],
        columns=[columns[n] for n in kept],
        cells=[[_short(row[n]) if n < count else row[n] for n in kept] for row in table.cells],
    )


def _telling_keys(table: Table) -> list[int]:
    """A few that tell the rows apart, preferring the method's and the data's, and short values."""
    chosen: list[int] = []

    def distinct_rows(keys: list[int]) -> int:
        return len({tuple(row[n].text for n in keys) for row in table.cells})

    def merit(key: int) -> tuple[bool, bool, bool, int]:
        is_short = all(len(row[key].text) <= _MAX_SETTING_LENGTH for row in table.cells)
        gain = distinct_rows([*chosen, key]) - distinct_rows(chosen)
        return gain > 0, table.keys[key].startswith(("task.", "model.", "dataset.")), is_short, gain

    while len(chosen) < MAX_KEYS and distinct_rows(chosen) < len(table.cells):
        chosen.append(max((n for n in range(len(table.keys)) if n not in chosen), key=merit))
    return sorted(chosen)


def _short(cell: Cell) -> Cell:
    is_long = len(cell.text) > _MAX_SETTING_LENGTH
    return Cell("…" + cell.text[1 - _MAX_SETTING_LENGTH :]) if is_long else cell
