"""A report's content: one table per task, one row per setting, the best first."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from statistics import fmean, mode, stdev
from typing import Any
from warnings import catch_warnings

from expframe.errors import InputError
from expframe.redaction import map_texts, redact, without_paths
from expframe.report.groups import Group, group_runs
from expframe.report.records import Record, by_scoring, read_records
from expframe.runs.markup import format_cell
from expframe.runs.search import find_runs

MAX_KEYS = 4  # that a person can take in of a row
_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Cell:
    text: str
    number: float | None = None  # to sort by
    parts: Mapping[str, Any] = field(default_factory=dict)
    """For CSV: the numbers that the text joins, by the suffix of their column's name."""


@dataclass(frozen=True)
class Table:
    task: str
    metric: str
    caption: str
    keys: list[str]  # the config keys that differ between rows
    columns: list[str]
    groups: list[Group]
    cells: list[list[Cell]]

    def name_of(self, row: int) -> str:
        if len(self.keys) > MAX_KEYS:
            return self.cells[row][self.columns.index("folder", len(self.keys))].text
        cells = zip(self.keys, self.cells[row], strict=False)
        return " ".join(f"{key}={cell.text}" for key, cell in cells if cell.text) or self.task


@dataclass(frozen=True)
class Report:
    tables: list[Table]
    warnings: list[str]
    problems: list[str]  # runs that failed or did not end


def build_report(folders: Sequence[Path]) -> Report:
    warnings: list[str] = []
    records = read_records(find_runs(folders), warnings)
    if not records:
        raise InputError("\n".join(["No run can be read:", *warnings]))
    by_kind: dict[tuple[str, bool], list[Group]] = {}
    for group in group_runs(records, warnings):
        is_speed = group.settings["benchmark.mode"] == "performance"
        by_kind.setdefault((group.settings["task.name"], is_speed), []).append(group)
    parent = Path(os.path.commonpath([folder.resolve().parent for folder in folders]))
    tables = [_table(task, groups, warnings, parent) for (task, _), groups in by_kind.items()]
    problems = [_describe_unfinished(record) for record in records if not record.is_completed]
    return Report(tables, _for_sharing(warnings, parent), _for_sharing(problems, parent))


def _for_sharing(messages: Sequence[str], parent: Path) -> list[str]:
    """Runs are named from the parent of the folders given, and other paths by their last name."""
    prefix = re.compile(rf"(?<![^\s\"']){re.escape(str(parent).rstrip('/'))}/")
    return [redact(without_paths(prefix.sub("", message))) for message in messages]


def _with_short_paths(groups: Sequence[Group], key: str) -> list[dict[str, Any]]:
    """Each group's value of the key. Paths keep as many last names as tell them apart."""
    values = [{key: group.settings[key]} if key in group.settings else {} for group in groups]
    paths = {v for g in groups if isinstance(v := g.settings.get(key), str) and v.startswith("/")}
    depth = 1
    while len({Path(path).parts[1:][-depth:] for path in paths}) < len(set(map(Path, paths))):
        depth += 1
    short = {path: "/".join(Path(path).parts[1:][-depth:]) for path in paths}
    return list(map_texts(values, lambda _, text: short.get(text) or without_paths(text)))


def _table(task: str, groups: list[Group], warnings: list[str], parent: Path) -> Table:
    runs = [run for group in groups for run in group.runs]
    metric = mode([run.result["monitor"] for run in runs if run.result["directions"]] or [""])
    usual = max(by_scoring(runs), key=len, default=[])
    directions = {name: way for run in runs for name, way in run.result["directions"].items()}
    usual_folds = sorted({run.fold for run in usual if run.fold is not None})
    has_folds = any(group.folds for group in groups)
    sign = -1 if directions.get(metric) == "lower" else 1

    def comparable_values(group: Group) -> list[float]:
        is_comparable = not any(run.scoring_differences(usual[0]) for run in group.runs)
        return group.values(metric) if is_comparable and group.folds == usual_folds else []

    def rank(group: Group) -> tuple[bool, float]:
        values = group.values(metric)
        return not comparable_values(group), -sign * fmean(values) if values else math.inf

    groups = sorted(groups, key=rank)
    keys, metrics = _differing_keys(groups), _metric_names(groups, metric)
    has_gates = any(run.result.get("gate") for run in runs)
    is_contest = sum(bool(comparable_values(group)) for group in groups) > 1
    best = groups[0].values(metric) if is_contest else []
    settings, rows = {key: _with_short_paths(groups, key) for key in keys}, []
    for index, group in enumerate(groups):
        means, failed = [_mean_cell(group.values(name)) for name in metrics], len(group.unfinished)
        row = [_setting_cell(key, settings[key][index]) for key in keys]
        seeds, folds = len({run.seed for run in group.runs}), group.settings.get("data.folds")
        row.append(Cell(str(seeds), seeds))
        if has_folds:
            row.append(Cell(f"{len(group.folds)} of {folds}" if folds else "", len(group.folds)))
        difference = _difference_cells(comparable_values(group), best, index == 0, folds)
        row += [*means[:1], *difference, *means[1:]]
        row += [_time_cell(group.runs), Cell(str(failed or ""), failed)]
        if has_gates:
            row.append(_gate_cell(group.runs))
        rows.append([*row, _folder_cell(group, parent)])
    counts = ["seeds", "folds"] if has_folds else ["seeds"]
    columns = [*keys, *counts, *metrics[:1], "from the best", "verdict", *metrics[1:]]
    columns += ["time", "failed", *(["gate"] if has_gates else []), "folder"]
    caption = f"{task}: mean ± standard deviation over {'folds' if has_folds else 'seeds'}"
    if metric:
        caption += f", and the difference in {metric} with its {_CONFIDENCE:.0%} interval"
    table = Table(task, metric, caption, keys, columns, groups, rows)
    warnings += _protocol_warnings(table, usual)
    return table


def _differing_keys(groups: Sequence[Group]) -> list[str]:
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    first = groups[0].settings
    return [key for key in keys if any(g.settings.get(key) != first.get(key) for g in groups)]


def _metric_names(groups: Sequence[Group], monitored: str) -> list[str]:
    names = [monitored] if monitored else []
    names += (name for group in groups for run in group.runs for name in run.result["metrics"])
    for group in groups:
        for label, by_seed in group.evaluations.items():
            names += (f"{label}/{n}" for run in by_seed.values() for n in run.result["metrics"])
    return list(dict.fromkeys(names))


def _protocol_warnings(table: Table, usual: Sequence[Record]) -> Iterator[str]:
    for row, group in enumerate(table.groups):
        causes = (" and ".join(run.scoring_differences(usual[0])) for run in group.runs)
        for cause in filter(None, dict.fromkeys(causes)):
            yield f"{table.name_of(row)} was scored {cause}, so it is not compared."
        parents = [parent["id"] for run in group.runs if (parent := run.result.get("parent"))]
        if len(set(parents)) < len(parents):
            yield f"{table.name_of(row)} has forks of one run, whose spread is that after the fork."
        if group.folds and (missing := {run.fold for run in usual} - {None, *group.folds}):
            folds = ", ".join(sorted(map(str, missing)))
            yield f"{table.name_of(row)} lacks these folds, so it is not compared: {folds}."


def _setting_cell(key: str, settings: Mapping[str, Any]) -> Cell:
    if key not in settings:
        return Cell("")
    if isinstance(value := settings[key], str):
        return Cell(value.rpartition(".")[2] if key.endswith("._target_") else value)
    if type(value) in (int, float):
        return Cell(f"{value:.6g}" if isinstance(value, float) else str(value), value)
    return Cell(json.dumps(value, ensure_ascii=False))


def _folder_cell(group: Group, parent: Path) -> Cell:
    paths = (str(run.folder.path) for run in (*group.runs, *group.unfinished))
    first, *others = names = _for_sharing(list(paths), parent)
    return Cell(first + f" and {len(others)} more" * bool(others), parts={"": " ".join(names)})


def _mean_cell(values: Sequence[float]) -> Cell:
    mean, std = fmean(values) if values else None, stdev(values) if len(values) > 1 else None
    text = format_cell(mean) if std is None else f"{format_cell(mean)} ± {format_cell(std)}"
    return Cell(text, mean, {"": mean, " std": std})


def _difference_cells(
    values: Sequence[float], best: Sequence[float], is_best: bool, folds: int | None
) -> list[Cell]:
    if not values or not best:
        return [Cell("", parts={"": None, " low": None, " high": None}), Cell("not compared")]
    if is_best:
        return [Cell("", 0, {"": 0, " low": None, " high": None}), Cell("best")]
    difference, low, high = fmean(values) - fmean(best), None, None
    text, verdict = f"{difference:+.4f}", "noise unknown"
    if len(values) > 1 and len(best) > 1 and (stdev(values) or stdev(best)):
        low, high = (
            _paired_interval(values, best, folds) if folds else _welch_interval(values, best)
        )
        text += f" [{low:+.4f}, {high:+.4f}]"
        verdict = "within noise" if low <= 0 <= high else "worse"
    return [Cell(text, difference, {"": difference, " low": low, " high": high}), Cell(verdict)]


def _welch_interval(values: Sequence[float], best: Sequence[float]) -> tuple[float, float]:
    """Welch's test allows unequal variances, and a worse setting is often a noisier one."""
    from scipy.stats import ttest_ind  # slow to import

    with catch_warnings(action="ignore"):  # SciPy warns when one side's seeds agree exactly
        low, high = ttest_ind(values, best, equal_var=False).confidence_interval(_CONFIDENCE)
    return float(low), float(high)


def _paired_interval(
    values: Sequence[float], best: Sequence[float], folds: int
) -> tuple[float, float]:
    """Fold by fold. Folds share most of their training samples, so their differences vary less than
    independent ones would, which Nadeau and Bengio (2003) correct for."""
    from scipy.stats import t

    differences = [value - other for value, other in zip(values, best, strict=True)]
    error = stdev(differences) * math.sqrt(1 / len(differences) + 1 / (folds - 1))
    margin = float(t.ppf((1 + _CONFIDENCE) / 2, len(differences) - 1)) * error
    return fmean(differences) - margin, fmean(differences) + margin


def _time_cell(runs: Sequence[Record]) -> Cell:
    if not runs:
        return Cell("", parts={" in seconds": None})
    stages = (stage for run in runs for stage in run.result["stages"].values())
    mean = sum(sum(stage["seconds"].values()) for stage in stages) / len(runs)
    return Cell(str(timedelta(seconds=round(mean))), mean, {" in seconds": mean})


def _gate_cell(runs: Sequence[Record]) -> Cell:
    passed = [verdict["passed"] for run in runs if (verdict := run.result.get("gate"))]
    failed = passed.count(False)
    return Cell(f"{failed} of {len(passed)} failed" if failed else "passed" if passed else "")


def _describe_unfinished(record: Record) -> str:
    status, error = record.result.get("status"), (record.result.get("error") or "").strip()
    lines = error.splitlines() or [""]
    cause = lines[-1] if "Traceback" in error else lines[0]
    state = {"running": "running, or killed", None: "not begun"}.get(status, status)
    return f"{record.folder.path}: {state}" + (f": {cause}" if cause else "")
