"""What an analysis says of one run, or of two on the same samples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from PIL.Image import Image

from expframe.analysis.intervals import CONFIDENCE, interval_of
from expframe.analysis.scoring import ScoredRun
from expframe.data.drawing import side_by_side
from expframe.errors import InputError
from expframe.interfaces.findings import Chart, Table

_CHANGE = "gain"


@dataclass(frozen=True)
class Analysis:
    kind: str  # names its files
    title: str
    metrics: Table
    sections: Sequence[Table | Chart]
    summary: Sequence[str]
    columns: Mapping[str, Sequence[Any]]  # the first has the samples' names
    ranking: tuple[str, str]
    ends: tuple[str, str]  # what to call the two ends of that ranking
    draw: Callable[[int], Image | None]

    @property
    def worst_first(self) -> list[int]:
        """Samples without a value are last."""
        values, sign = self.columns[self.ranking[0]], 1 if self.ranking[1] == "higher" else -1
        return sorted(
            range(len(values)), key=lambda n: (values[n] is None, sign * (values[n] or 0))
        )


def analysis_of(run: ScoredRun) -> Analysis:
    rows = [
        [name, value, *_bounds(run.resampled.get(name), run)] for name, value in run.metrics.items()
    ]
    for row in rows:
        if row[2] == row[3]:  # where no sample differs, resampling cannot tell how sure that is
            row[2:] = None, None
    metrics = Table("Metrics", _noise_note(run), ["metric", "value", "low", "high"], rows)
    findings, columns = run.findings, {"sample": run.sample_names, **run.columns}
    sections, ends = findings.sections, ("worst", "best")
    return Analysis(
        "analysis",
        run.name,
        metrics,
        sections,
        findings.summary,
        columns,
        run.ranking,
        ends,
        run.draw,
    )


def require_same_samples(names: Sequence[str], digests: Sequence[str]) -> None:
    if len(set(digests)) > 1:
        raise InputError(
            f"{' and '.join(names)} were scored on other samples. Give both the same, as in "
            "dataset=NAME dataset.root=DIR."
        )


def comparison_of(first: ScoredRun, second: ScoredRun) -> Analysis:
    if first.protocol != second.protocol:
        raise InputError(
            f"{first.name} is scored under {first.protocol}, and {second.name} under "
            f"{second.protocol}. Set the task's keys that differ, which then hold for both."
        )
    shared = [name for name in first.metrics if name in second.metrics]
    rankings = [first.ranking, *((name, first.directions[name]) for name in shared)]
    usable = (pair for pair in rankings if pair[0] in first.columns and pair[0] in second.columns)
    if not shared or (ranking := next(usable, None)) is None:
        raise InputError(f"{first.name} and {second.name} have no metric in common. Name others.")
    pairs = zip(first.goodness(*ranking), second.goodness(*ranking), strict=True)
    gains = [None if old is None or new is None else new - old for old, new in pairs]
    columns: dict[str, Sequence[Any]] = {"sample": first.sample_names, _CHANGE: gains}
    for name in (name for name in first.columns if name in second.columns):
        own, other = first.columns[name], second.columns[name]
        columns |= {name: own} if own == other else {f"A: {name}": own, f"B: {name}": other}

    def draw(position: int) -> Image | None:
        pictures = {"A": first.draw(position, False), "B": second.draw(position, False)}
        panels = {title: picture for title, picture in pictures.items() if picture}
        is_wide = any(panel.width > 1.5 * panel.height for panel in panels.values())
        return side_by_side(panels, columns=1 if is_wide else 2) if panels else None

    titles = ["metric", "A", "B", "B - A", "low", "high", "B is"]
    rows = [_compared(name, first, second) for name in shared]
    metrics = Table(
        "Metrics", _noise_note(first) + " Both models get the same draws.", titles, rows
    )
    better, worse = (sum(sign * (gain or 0) > 0 for gain in gains) for sign in (1, -1))
    summary = [f"By {ranking[0]}, B is better on {better} samples and worse on {worse}."]
    title, ends = f"A: {first.name}, B: {second.name}", ("most worse", "most better")
    return Analysis(
        "comparison", title, metrics, (), summary, columns, (_CHANGE, "higher"), ends, draw
    )


def _compared(name: str, first: ScoredRun, second: ScoredRun) -> list[Any]:
    before, after = first.metrics[name], second.metrics[name]
    is_resampled = name in first.resampled and name in second.resampled
    low, high = _bounds(
        second.resampled[name] - first.resampled[name] if is_resampled else None, first
    )
    verdict = "not known"
    if low is not None and high is not None:
        is_better = (low > 0) == (first.directions[name] == "higher")
        verdict = "within noise" if low <= 0 <= high else "better" if is_better else "worse"
    return [name, before, after, after - before, low, high, verdict]


def _bounds(values: Any, run: ScoredRun) -> tuple[float | None, float | None]:
    interval = None if values is None else interval_of(values, len(set(run.groups)))
    return interval or (None, None)


def _noise_note(run: ScoredRun) -> str:
    samples, groups = len(run.groups), len(set(run.groups))
    units = f"{samples:,} samples" + f", in their {groups:,} groups" * (groups < samples)
    if 0 < (few := len(set(run.group_names))) < groups:
        units += f", and speak only for their {few} scenes or groups"
    return (
        f"The {CONFIDENCE:.0%} intervals come from resampling the {units}. That is the noise of "
        "the data, and not that of training: another seed can differ by more."
    )
