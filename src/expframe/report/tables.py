"""A report's content: a table a task, with a row a setting, the best first."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from expframe.errors import InputError
from expframe.redaction import map_texts, redact, without_paths
from expframe.report.estimates import CONFIDENCE, Difference, Estimate
from expframe.report.groups import Group, Record, gather, read_records
from expframe.runs.markup import shown
from expframe.runs.search import find_runs


@dataclass(frozen=True)
class Cell:
    text: str
    number: float | None = None
    """To sort by."""
    parts: Mapping[str, Any] = field(default_factory=dict)
    """For a spreadsheet, the plain values that the text joins, by the ending of their column."""


@dataclass(frozen=True)
class Table:
    task: str
    metric: str
    caption: str
    keys: list[str]
    """Those that differ."""
    columns: list[str]
    groups: list[Group]
    cells: list[list[Cell]]

    def name_of(self, row: int) -> str:
        own = zip(self.keys, self.cells[row], strict=False)
        return " ".join(f"{key}={cell.text}" for key, cell in own if cell.text) or self.task


@dataclass(frozen=True)
class Report:
    tables: list[Table]
    warnings: list[str]
    problems: list[str]
    """Runs that failed, did not end, or cannot be read."""


def build_report(folders: Sequence[Path]) -> Report:
    warnings: list[str] = []
    records = read_records(find_runs(folders), warnings)
    if not records:
        raise InputError("\n".join(["No run can be read:", *warnings]))
    by_kind: dict[tuple[str, bool], list[Group]] = {}
    for group in gather(records, warnings):
        is_speed = group.settings["benchmark.mode"] == "performance"
        by_kind.setdefault((group.settings["task.name"], is_speed), []).append(group)
    tables = [_table(task, groups, warnings) for (task, _), groups in by_kind.items()]
    problems = [_problem(record) for record in records if not record.is_completed]
    return Report(tables, _for_sharing(warnings, folders), _for_sharing(problems, folders))


def _for_sharing(messages: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """Runs are named from the folders that were given, and other paths by their last name."""
    above = Path(os.path.commonpath([folder.resolve().parent for folder in folders]))
    prefix = re.compile(rf"(?<![^\s\"']){re.escape(str(above).rstrip('/'))}/")
    return [redact(without_paths(prefix.sub("", message))) for message in messages]


def _with_short_paths(groups: Sequence[Group], key: str) -> list[dict[str, Any]]:
    """Each group's value of the key. Paths keep as many last names as tell them apart."""
    values = [{key: group.settings[key]} if key in group.settings else {} for group in groups]
    paths = {
        text for value in values if isinstance(text := value.get(key), str) and text[:1] == "/"
    }
    depth = 1
    while len({Path(path).parts[1:][-depth:] for path in paths}) < len(set(map(Path, paths))):
        depth += 1
    short = {path: "/".join(Path(path).parts[1:][-depth:]) for path in paths}
    return [
        map_texts(value, lambda _, text: short.get(text) or without_paths(text)) for value in values
    ]


def _table(task: str, groups: list[Group], warnings: list[str]) -> Table:
    runs = [run for group in groups for run in group.runs]
    monitors = Counter(run.result["monitor"] for run in runs)
    metric = next(iter(monitors.most_common(1)), ("", 0))[0]
    directions = {k: way for run in runs for k, way in run.result["directions"].items()}
    sign = -1 if directions.get(metric) == "lower" else 1
    usual = next(iter(Counter(run.yardstick for run in runs).most_common(1)), ("", 0))[0]

    def is_comparable(group: Group) -> bool:
        return bool(group.values(metric)) and all(run.yardstick == usual for run in group.runs)

    def rank(group: Group) -> tuple[bool, bool, float]:
        own = Estimate.of(group.values(metric))
        return not is_comparable(group), own is None, -sign * own.mean if own else 0

    groups = sorted(groups, key=rank)
    keys, metrics = _differing_keys(groups), _metric_names(groups, metric)
    has_gates = any(run.result.get("gate") for run in runs)
    best = Estimate.of(groups[0].values(metric))
    settings, cells = {key: _with_short_paths(groups, key) for key in keys}, []
    for row, group in enumerate(groups):
        own = Estimate.of(group.values(metric)) if is_comparable(group) else None
        figures = [_estimate_cell(Estimate.of(group.values(name))) for name in metrics]
        cells.append(
            [
                *(_setting_cell(key, settings[key][row]) for key in keys),
                Cell(str(len(group.runs)), len(group.runs)),
                *figures[:1],
                *_difference_cells(own, best, is_best=group is groups[0]),
                *figures[1:],
                _time_cell(group.runs),
                Cell(str(len(group.unfinished) or ""), len(group.unfinished)),
                *([_gate_cell(group.runs)] if has_gates else []),
            ]
        )
    columns = [*keys, "seeds", *metrics[:1], "from the best", "verdict", *metrics[1:]]
    columns += ["time", "failed", *(["gate"] if has_gates else [])]
    caption = f"{task}: mean ± standard deviation over seeds"
    if metric:
        caption += f", and the difference in {metric} with its {CONFIDENCE:.0%} interval"
    table = Table(task, metric, caption, keys, columns, groups, cells)
    warnings += _protocol_warnings(table, usual)
    return table


def _differing_keys(groups: Sequence[Group]) -> list[str]:
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    first = groups[0].settings
    return [key for key in keys if any(g.settings.get(key) != first.get(key) for g in groups)]


def _metric_names(groups: Sequence[Group], monitored: str) -> list[str]:
    own = (name for group in groups for run in group.runs for name in run.result["metrics"])
    joined = (
        f"{label}/{name}"
        for group in groups
        for label, by_seed in group.evaluations.items()
        for run in by_seed.values()
        for name in run.result["metrics"]
    )
    return list(dict.fromkeys([*([monitored] if monitored else []), *own, *joined]))


def _protocol_warnings(table: Table, usual: str) -> Iterator[str]:
    data, protocol = json.loads(usual or "[null, null]")
    for row, group in enumerate(table.groups):
        for other in dict.fromkeys(r.yardstick for r in group.runs if r.yardstick != usual):
            own_data, own = json.loads(other)
            keys = [
                k for k in (own or protocol or ()) if (own or {}).get(k) != (protocol or {}).get(k)
            ]
            causes = ["on other data"] * (own_data != data)
            causes += [f"under another protocol ({', '.join(keys)})"] * bool(keys)
            yield f"{table.name_of(row)} was scored {' and '.join(causes)}, so it is not compared."


def _setting_cell(key: str, settings: Mapping[str, Any]) -> Cell:
    if key not in settings:
        return Cell("")
    if isinstance(value := settings[key], str):
        return Cell(value.rpartition(".")[2] if key.endswith("._target_") else value)
    if type(value) in (int, float):
        return Cell(f"{value:.6g}" if isinstance(value, float) else str(value), value)
    return Cell(json.dumps(value, ensure_ascii=False))


def _estimate_cell(own: Estimate | None) -> Cell:
    if own is None:
        return Cell("", parts={"": None, " std": None})
    text = shown(own.mean) + ("" if own.spread is None else f" ± {shown(own.spread)}")
    return Cell(text, own.mean, {"": own.mean, " std": own.spread})


def _difference_cells(own: Estimate | None, best: Estimate | None, is_best: bool) -> list[Cell]:
    if own is None or best is None:
        return [Cell("", parts={"": None, " low": None, " high": None}), Cell("not compared")]
    if is_best:
        return [Cell("", 0, {"": 0, " low": None, " high": None}), Cell("best")]
    difference = Difference.of(own, best)
    low, high = difference.interval or (None, None)
    text = f"{difference.value:+.4f}" + ("" if low is None else f" [{low:+.4f}, {high:+.4f}]")
    verdict = "worse" if difference.is_beyond_noise else "within noise"
    return [
        Cell(text, difference.value, {"": difference.value, " low": low, " high": high}),
        Cell("noise unknown" if low is None else verdict),
    ]


def _time_cell(runs: Sequence[Record]) -> Cell:
    by_run = ([s.get("seconds") for s in run.result["stages"].values()] for run in runs)
    totals = [sum(sum(s.values()) for s in stages if s) for stages in by_run if all(stages)]
    if (own := Estimate.of(totals)) is None:
        return Cell("", parts={" in seconds": None})
    return Cell(str(timedelta(seconds=round(own.mean))), own.mean, {" in seconds": own.mean})


def _gate_cell(runs: Sequence[Record]) -> Cell:
    passed = [verdict["passed"] for run in runs if (verdict := run.result.get("gate"))]
    failed = passed.count(False)
    return Cell(f"{failed} of {len(passed)} failed" if failed else "passed" if passed else "")


def _problem(record: Record) -> str:
    status, error = record.result.get("status"), (record.result.get("error") or "").strip()
    lines = error.splitlines() or [""]
    cause = lines[-1] if "Traceback" in error else lines[0]
    told = "running, or killed" if status == "running" else status
    return f"{record.folder.path}: {told}" + (f": {cause}" if cause else "")
