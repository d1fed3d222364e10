"""The tables that commands end with. Users' text in them is never read as markup."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from expframe.config.schema import Benchmark
from expframe.gate.baseline import Baseline
from expframe.gate.rules import Rule
from expframe.gate.summaries import COLUMNS, rows_of, sentences_of
from expframe.runs.markup import shown
from expframe.runs.result import Result, Verdict, quantization_drop
from expframe.sweeps.runner import JobOutcome

if TYPE_CHECKING:
    from expframe.data.scan import DatasetScan
    from expframe.report.tables import Report

_MOST_CLASSES = 40
_MOST_METRICS = 6
_LARGE_DROP = 0.02  # as a share of the float figure
_ACTIVITIES = {
    "data": "data",
    "compute": "forward, backward and update",
    "communication": "communication",
    "evaluation": "evaluation",
    "saving": "saving",
}
_SCORED = {
    "last": "the last weights",
    "best": "the best weights",
    "ema": "the averaged weights",
    "best_ema": "the best averaged weights",
}


def show_result(result: Result) -> None:
    if quartiles := result.get("quartiles"):
        rows = [(name, v, *quartiles.get(name, ())) for name, v in result["metrics"].items()]
        _show(["figure", "median", "lower quartile", "upper quartile"], rows)
    elif "quantization" in result:
        _show_quantization(result)
    else:
        _show_scores(result)
    if verdict := result.get("gate"):
        _show_verdict(verdict)
    _show_times(result)
    print(f"Weights: sha256 {result['weights_sha256']}")
    print(f"Folder:  {result['folder']}")


def _show_times(result: Result) -> None:
    seconds: dict[str, float] = defaultdict(float)
    for stage in result["stages"].values():
        for name, own in stage.get("seconds", {}).items():
            seconds[name] += own
    if "compute" not in seconds:
        return
    shares = (f"{told} {seconds[n] / sum(seconds.values()):.0%}" for n, told in _ACTIVITIES.items())
    print(f"Time:    {', '.join(shares)}")
    if seconds["data"] > max(seconds["compute"] / 2, 1):
        print("The loader is the limit. Raise train.workers if cores are free, or data.cache_mb.")


def _show_scores(result: Result) -> None:
    _show(["metric", "value"], result["metrics"].items())
    print(
        f"Scored {_SCORED[result['scored_weights']]}, of step {result['scored_step']}, "
        f"on {result['eval_samples']} samples."
    )
    if result["stopped_early"]:
        print(f"Stopped early, after step {result['steps']}.")
    if result["skipped_steps"]:
        print(f"Skipped {result['skipped_steps']} of {result['steps']} steps.")


def _show_quantization(result: Result) -> None:
    own, monitor, drop = result["quantization"], result["monitor"], quantization_drop(result)
    stages = ["float", "quantized", "onnx"]
    metrics = [
        *(result["stages"][stage]["metrics"] for stage in stages),
        own["unoptimized_metrics"],
    ]
    rows = [[name, *(figures.get(name) for figures in metrics)] for name in result["metrics"]]
    sizes = {stage: f"{size / 1e6:.2f} MB" for stage, size in own["bytes"].items()}
    times = {stage: f"{1e3 * seconds:.2f} ms" for stage, seconds in own["latency_seconds"].items()}
    rows += [["size", *map(sizes.get, stages)], ["latency", *map(times.get, stages)]]
    _show(["", "float", "simulated", "ONNX", "ONNX, not optimised"], rows)
    usual = _LARGE_DROP * abs(metrics[0][monitor])
    if drop > min(usual, usual if (limit := own.get("max_drop")) is None else limit):
        print(f"Quantisation costs {drop:.4f} in {monitor}. These layers have the most error:")
        _show(["layer", "error"], [(name, f"{e:.1%}") for name, e in own["layer_errors"].items()])


def _show_verdict(verdict: Verdict, with_curves: bool = True) -> None:
    _show(COLUMNS, rows_of(verdict, with_curves))
    print(*sentences_of(verdict), sep="\n")
    print(f"The gate {'passed' if verdict['passed'] else 'failed'} against {verdict['file']}")


def show_baseline(baseline: Baseline, samples: int) -> None:
    """What a gate with the default keys will be able to see."""
    if baseline.kind == "speed":
        return
    finals = [run.final for run in baseline.runs]
    names = [name for name in (str(baseline.monitor), "loss") if name in finals[0]]
    rule = Rule.of(Benchmark(), len(finals), 1, len(names), samples)
    bands = {n: rule.band([final[n] for final in finals], baseline.directions[n]) for n in names}
    rows = [(name, band.expected, band.limit, band.detectable) for name, band in bands.items()]
    _show(["name", "expected", "limit", "detects a drop of"], rows)
    print(f"The rule will be {rule.description}.")


def show_report(report: "Report") -> None:
    for table in report.tables:
        print(table.caption)
        _show(table.columns, ([cell.text for cell in row] for row in table.cells))
    print(*report.problems, sep="\n", end="\n" if report.problems else "")


def show_sweep(endings: Sequence[JobOutcome], folder: Path) -> None:
    results = [ending.result for ending in endings if ending.result]
    names = list(dict.fromkeys(name for result in results for name in result["metrics"]))
    if len({result["task"] for result in results}) > 1 or len(names) > _MOST_METRICS:
        monitored = {result["monitor"] for result in results}
        names = [n for place, n in enumerate(names) if n in monitored or place < _MOST_METRICS // 2]
    rows = []
    for ending in endings:
        status = "failed" if ending.error else "failed the gate" if ending.failed_gate else "done"
        metrics = {} if ending.error else ending.result["metrics"]
        overrides = " ".join(ending.point.overrides)
        rows.append([ending.number, overrides, status, *(metrics.get(name) for name in names)])
    for ending in {id(e.verdict): e for e in endings if e.verdict}.values():
        assert ending.verdict is not None
        seeds = ending.verdict["seeds"]
        print(f"\n{ending.name}" + (f", judged with the seeds {seeds}" if seeds[1:] else ""))
        _show_verdict(ending.verdict, with_curves=False)
    _show(["job", "overrides", "status", *names], rows)
    print(f"Folder: {folder}")


def show_censuses(censuses: Mapping[str, "DatasetScan"]) -> None:
    for split, census in censuses.items():
        unfit = census.size - len(census.usable)
        print(f"  {split}: {census.size}" + (f", of which {unfit} cannot be used" if unfit else ""))
    counts = [census.classes for census in censuses.values()]
    names = [name for name, _ in sum(counts, Counter[str]()).most_common()]
    if len(names) > _MOST_CLASSES:
        print(f"The most and the least frequent of {len(names)} classes:")
        names = names[: _MOST_CLASSES // 2] + names[-_MOST_CLASSES // 2 :]
    if names:
        totals = [(own, max(own.total(), 1)) for own in counts]
        rows = (
            [name, *(f"{own[name]} ({own[name] / n:.1%})" for own, n in totals)] for name in names
        )
        _show(["class", *censuses], rows)


def _show(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(shown, row))
    width = None if sys.stdout.isatty() else 1000  # in a log, a row stays on one line
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
