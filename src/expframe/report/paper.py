"""A paper's table: a row for each method, and the chosen metrics grouped by benchmark."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from expframe.errors import InputError, abridge, suggest
from expframe.redaction import without_paths
from expframe.report.groups import group_runs
from expframe.report.records import Record, by_scoring, read_records
from expframe.runs.folder import RunFolder
from expframe.runs.identity import differences
from expframe.runs.search import find_runs


class Titled(NamedTuple):
    """What `TITLE=NAME` or a plain `NAME` says."""

    title: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Titled":
        title, _, name = text.partition("=")
        return cls(title.strip(), name.strip() or title.strip())


class Figure(NamedTuple):
    text: str
    is_best: bool = False


@dataclass(frozen=True)
class PaperTable:
    caption: str
    benchmarks: list[tuple[str, list[str]]]  # each one's title, with those of its metrics
    rows: dict[str, list[Figure]]


@dataclass(frozen=True)
class _Entry:
    """One completed run, as a figure of the method that `name` calls by default."""

    record: Record
    name: str
    method: int  # its group's number
    repetition: tuple[int, int | None]


def build_paper_table(
    folders: Sequence[Path],
    rows: Sequence[Titled],
    benchmarks: Sequence[Titled],
    metrics: Sequence[Titled],
) -> PaperTable:
    entries = _read_entries(folders)
    by_row = _chosen_rows(entries, rows) if rows else _default_rows(entries)
    columns = _columns([e.record for own in by_row.values() for e in own], benchmarks)
    records = [record for scored in columns.values() for record in scored]
    metrics = metrics or [Titled(n, n) for n in dict.fromkeys(r.result["monitor"] for r in records)]
    known = {
        name: r.result["directions"][name]
        for r in records
        for name in r.result["metrics"]
        if name in r.result["directions"]
    }
    for name in (name for _, name in metrics if name not in known):
        raise InputError(f"--metrics: no run has '{name}'. {suggest(name, known)}")

    headings, figures, in_percent = [], defaultdict(list), {}
    for title, scored in columns.items():
        cells = {row: _cell(row, title, own, scored) for row, own in by_row.items()}
        shown = [m for m in metrics if any(m.name in r.result["metrics"] for r in scored)]
        headings += [(title, [metric.title for metric in shown])] if shown else []
        for metric in shown:
            is_share = known[metric.name] == "higher" and all(
                0 <= r.result["metrics"].get(metric.name, 0) <= 1 for r in records
            )
            in_percent[metric.title] = is_share
            values = [_values(cell, metric.name) for cell in cells.values()]
            for row, figure in zip(
                cells, _figures(values, known[metric.name], is_share), strict=True
            ):
                figures[row].append(figure)
    has_spread = any("±" in figure.text for row in figures.values() for figure in row)
    return PaperTable(_caption(in_percent, has_spread), headings, dict(figures))


def _read_entries(folders: Sequence[Path]) -> list[_Entry]:
    """The runs whose weights were scored are read too, since they know which ones are seeds."""
    problems: list[str] = []
    records = read_records(find_runs(folders), problems)
    problems += (f"{r.folder.path} has not completed." for r in records if not r.is_completed)
    if problems:
        raise InputError(
            f"{abridge(problems, 5, chr(10))}\nFinish these runs, or name only others."
        )
    given = {record.folder.path for record in records}
    sources = {path for r in records if (path := r.weights_path) and path not in given}
    found = (RunFolder(path) for path in sorted(sources) if RunFolder(path).result_file.exists())
    entries: list[_Entry] = []
    for number, group in enumerate(group_runs([*read_records(found, []), *records], problems)):
        own = [(run.repetition, run) for run in group.runs]
        own += (
            item for by_repetition in group.evaluations.values() for item in by_repetition.items()
        )
        entries += (
            _Entry(record, _default_name(group.runs), number, repetition)
            for repetition, record in own
            if record.folder.path in given
        )
    if conflicts := [problem for problem in problems if "has other weights" in problem]:
        raise InputError(f"{conflicts[0].removesuffix(', and is left out.')}. Name only one.")
    return entries


def _default_name(runs: Sequence[Record]) -> str:
    """The folder of the weights, or else the model."""
    first = runs[0]
    path = first.folder.path if first.result.get("steps") else first.weights_path
    if path is None:
        model = first.settings["model._target_"].rpartition(".")[2]
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", model).lower()
    return f"{path.parent.name}/{path.name}" if path.name.isdecimal() else path.name


def _default_rows(entries: Sequence[_Entry]) -> dict[str, list[_Entry]]:
    """A name that stands for several methods gets the settings that tell them apart."""
    rows: dict[tuple[int, str], list[_Entry]] = defaultdict(list)
    for name in dict.fromkeys(entry.name for entry in entries):
        pairs = combinations(own := [entry for entry in entries if entry.name == name], 2)
        rivals = ((a, b) for a, b in pairs if a.method != b.method or _are_rivals(a, b))
        keys = dict.fromkeys(key for pair in rivals for key in _differing_keys(*pair))
        for entry in own:
            values = ((key, entry.record.settings.get(key)) for key in keys)
            words = [f"{key}={value}" for key, value in values if value is not None]
            rows[entry.method, " ".join([name, *words])].append(entry)
    titles = _numbered([without_paths(title) for _, title in rows])
    return dict(zip(titles, rows.values(), strict=True))


def _numbered(titles: Sequence[str]) -> list[str]:
    return [
        f"{title} ({titles[: at + 1].count(title)})" if titles.count(title) > 1 else title
        for at, title in enumerate(titles)
    ]


def _chosen_rows(entries: Sequence[_Entry], rows: Sequence[Titled]) -> dict[str, list[_Entry]]:
    defaults, chosen = _default_rows(entries), defaultdict[str, list[_Entry]](list)
    for title, name in rows:
        folder = Path(name).expanduser().resolve()
        places = ((e, filter(None, (e.record.folder.path, e.record.weights_path))) for e in entries)
        under = [e for e, paths in places if any(path.is_relative_to(folder) for path in paths)]
        if not (found := under or defaults.get(name)):
            hint = suggest(name, defaults)
            raise InputError(f"--row: '{name}' is no row, and no folder of these runs. {hint}")
        chosen[title] += (entry for entry in found if entry not in chosen[title])
    return chosen


def _columns(records: Sequence[Record], chosen: Sequence[Titled]) -> dict[str, list[Record]]:
    """Only figures from the same data under one protocol share a column."""
    kinds, titles = by_scoring(records), []
    for kind in kinds:
        name, protocol = kind[0].data_name, kind[0].scoring_protocol
        others = [other[0].scoring_protocol for other in kinds if other[0].data_name == name]
        own = {k: v for k, v in protocol.items() if any(other.get(k) != v for other in others)}
        detail = own.get("name") or ", ".join(f"{key} {value}" for key, value in own.items())
        titles.append(f"{name} ({detail})" if detail else name)
    columns = dict(zip(_numbered(titles), kinds, strict=True))
    for name in (name for _, name in chosen if name not in columns):
        raise InputError(
            f"--benchmarks: there is no '{name}'. Runs on other data or under another protocol are "
            f"kept apart, so choose from: {'; '.join(columns)}."
        )
    if len({title for title, _ in chosen}) < len(chosen):
        raise InputError("--benchmarks has one title twice. Change one.")
    return {title: columns[name] for title, name in chosen} or columns


def _cell(
    row: str, column: str, entries: Sequence[_Entry], scored: Sequence[Record]
) -> list[Record]:
    """A run for each seed."""
    own = [entry for entry in entries if any(entry.record is record for record in scored)]
    for first, second in (pair for pair in combinations(own, 2) if _are_rivals(*pair)):
        keys = ", ".join(_differing_keys(first, second)) or "their code, weights or files"
        raise InputError(
            f"{row} would have two figures on {column}: those of {first.record.folder.path} and of "
            f"{second.record.folder.path}, which differ in {keys}. Give each a --row NAME=FOLDER."
        )
    return list({entry.repetition: entry.record for entry in own}.values())


def _are_rivals(first: _Entry, second: _Entry) -> bool:
    """Whether they are for one cell, and are not two seeds of one method."""
    if first.record.scoring_differences(second.record):
        return False
    is_edited = differences(first.record.identity, second.record.identity, ["code"])
    has_other_figures = first.record.result["metrics"] != second.record.result["metrics"]
    is_redone = first.repetition == second.repetition and has_other_figures
    return first.method != second.method or bool(
        is_edited or is_redone or _differing_keys(first, second)
    )


def _differing_keys(first: _Entry, second: _Entry) -> list[str]:
    own, other = first.record.method_settings, second.record.method_settings
    if first.method != second.method and first.record.result.get("steps"):
        own, other = first.record.recipe, second.record.recipe
    keys = [key for key in own | other if own.get(key) != other.get(key)]
    return ["model._target_"] if "model._target_" in keys else keys


def _values(records: Sequence[Record], metric: str) -> list[float]:
    return [r.result["metrics"][metric] for r in records if metric in r.result["metrics"]]


def _figures(column: Sequence[Sequence[float]], direction: str, is_share: bool) -> list[Figure]:
    """Figures that look alike are bold alike."""
    largest = max(abs(value) for values in column for value in values)
    factor, digits = (100, 1) if is_share else (1, 3 if largest < 1 else 2)
    means = [round(factor * fmean(values), digits) if values else None for values in column]
    found = [mean for mean in means if mean is not None]
    best = (max if direction == "higher" else min)(found) if len(found) > 1 else None
    figures = []
    for mean, values in zip(means, column, strict=True):
        spread = f" ± {factor * stdev(values):.{digits}f}" if len(values) > 1 else ""
        text = f"{mean:.{digits}f}{spread}" if values else "-"
        figures.append(Figure(text, mean is not None and mean == best))
    return figures


def _caption(in_percent: dict[str, bool], has_spread: bool) -> str:
    shares = [title for title, is_share in in_percent.items() if is_share]
    subject = "Figures" if len(shares) == len(in_percent) else ", ".join(shares)
    sentences = [f"{subject} in percent."] if shares else []
    sentences += ["Mean ± standard deviation over runs."] if has_spread else []
    return " ".join([*sentences, "The best in each column is bold."])
