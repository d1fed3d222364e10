"""The verdict on a finished run, against a baseline."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Literal, TypedDict

from expframe.benchmark.baseline import Baseline, Figures, epoch_figures, final_figures
from expframe.config.schema import Benchmark
from expframe.runs.result import Result


class Comparison(TypedDict):
    epoch: int
    name: str
    expected: float
    """The mean over the baseline's seeds."""
    measured: float | None
    limit: float | None
    """None where the figure is only shown."""
    passed: bool


class Verdict(TypedDict):
    mode: str
    file: str | None
    passed: bool
    failures: list[str]
    comparisons: list[Comparison]


def judge(result: Result, baseline: Baseline, settings: Benchmark) -> Verdict:
    """The run's end is judged. Earlier epochs are noisier, and are shown to locate a change."""
    epochs = epoch_figures(result)
    comparisons: list[Comparison] = []
    for index, measured in enumerate(epochs[:-1]):
        expected = [run.epochs[index] for run in baseline.runs if index < len(run.epochs)]
        shared = [{n: v for n, v in figures.items() if n in measured} for figures in expected]
        comparisons += _compare(index + 1, measured, shared, baseline, margin=None)

    if settings.mode == "epoch_accuracy":
        ends = [run.epochs[0] for run in baseline.runs if run.epochs]
    else:
        ends = [run.final for run in baseline.runs]
    if not epochs:  # fixed weights have no training loss
        ends = [{name: v for name, v in end.items() if name != "loss"} for end in ends]
    judged = list(_compare(len(epochs), final_figures(result), ends, baseline, settings.margin))
    comparisons += judged

    failures = [_describe(comparison) for comparison in comparisons if not comparison["passed"]]
    if not any(comparison["name"] != "loss" for comparison in judged):
        failures.append("the baseline has no metric for this epoch, so none was compared")
    return Verdict(
        mode=settings.mode,
        file=settings.file,
        passed=not failures,
        failures=failures,
        comparisons=comparisons,
    )


def _limit(values: Sequence[float], better: Literal["higher", "lower"], margin: float) -> float:
    """The worst acceptable figure. This is the whole decision rule."""
    if better == "higher":
        return min(values) - margin * abs(min(values))
    return max(values) + margin * abs(max(values))


def _compare(
    epoch: int,
    measured: Figures,
    expected: Sequence[dict[str, float]],
    baseline: Baseline,
    margin: float | None,
) -> Iterator[Comparison]:
    for name, better in baseline.directions.items():
        if not (values := [figures[name] for figures in expected if name in figures]):
            continue
        value = measured.get(name)
        limit = None if margin is None else _limit(values, better, margin)
        if value is None or not math.isfinite(value):
            passed = False
        else:
            passed = limit is None or (value >= limit if better == "higher" else value <= limit)
        mean = statistics.fmean(values)
        yield Comparison(
            epoch=epoch, name=name, expected=mean, measured=value, limit=limit, passed=passed
        )


def _describe(comparison: Comparison) -> str:
    name, value = f"{comparison['name']} at epoch {comparison['epoch']}", comparison["measured"]
    if value is None or not math.isfinite(value):
        return f"{name} is missing or not finite"
    return f"{name} is {value:.4f}, beyond the limit of {comparison['limit']:.4f}"
