"""The tables that commands end with. Users' text in them is never read as markup."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from expframe.config.schema import Benchmark
from expframe.gate.baseline import Baseline
from expframe.gate.gate import untrained_figures
from expframe.gate.rules import Rule, is_beyond_reach
from expframe.gate.summaries import COLUMNS, verdict_notes, verdict_rows
from expframe.runs.console import show
from expframe.runs.markup import format_cell
from expframe.runs.result import Result, Verdict, gate_failures, quantization_drop
from expframe.sweeps.runner import SweepResult
from expframe.utils.terminal import printable

if TYPE_CHECKING:
    from expframe.data.scan import DatasetScan

_MAX_CLASSES = 40
_MAX_METRICS = 6
_WEAKEST_CLASSES = 3
_LARGE_DROP = 0.02  # as a share of the float figure
_WEIGHTS = {"last": "last", "best": "best", "ema": "averaged", "best_ema": "best averaged"}


def show_run(result: Result) -> None:
    verdict = result.get("gate")
    if quartiles := result.get("quartiles"):
        rows = [(name, v, *quartiles.get(name, ())) for name, v in result["metrics"].items()]
        print_table(["figure", "median", "lower quartile", "upper quartile"], rows)
    elif "quantization" in result:
        _show_quantization(result)
    elif not verdict or verdict["comparisons"]:  # benchmark=trace scores nothing
        _show_scores(result)
    if verdict:
        _show_verdict(verdict)
    _show_times(result)
    show(f"Weights: sha256 {result['weights_sha256']}")
    show(f"Folder:  {result['folder']}")


def _show_times(result: Result) -> None:
    seconds = Counter[str]()
    for stage in result["stages"].values():
        seconds.update(stage["seconds"])
    if "compute" not in seconds:
        return
    names = ("data", "compute", "communication", "evaluation", "saving")
    labels = {"compute": "forward, backward and update"}
    shares = (f"{labels.get(name, name)} {seconds[name] / seconds.total():.0%}" for name in names)
    show(f"Time:    {', '.join(shares)}")
    if seconds["data"] > max(seconds["compute"] / 2, 1):
        show("The loader is the limit. Raise train.workers if cores are free, or data.cache_mb.")


def _show_scores(result: Result) -> None:
    if not result["metrics"]:
        show("Nothing was scored, since neither the task nor the config has a metric.")
        return
    print_table(["metric", "value"], result["metrics"].items())
    weights = "the weights as they were given"
    if kind := _WEIGHTS.get(result["scored_weights"]):
        weights = f"the {kind} weights, of step {result['scored_step']},"
    show(f"Scored {weights} on {result['eval_samples']} samples.")
    _show_weakest_classes(result.get("reports", {}).get("val", {}).get("by_class", {}))
    if result["stopped_early"]:
        show(f"Stopped early, after step {result['steps']}.")
    if result["skipped_steps"]:
        show(f"Skipped {result['skipped_steps']} of {result['steps']} steps.")


def _show_weakest_classes(by_class: Mapping[str, Any]) -> None:
    """By the first of each class's figures, unless a user's task reports them in another form."""
    figures = {name: own for name, own in by_class.items() if own and isinstance(own, Mapping)}
    if len(figures) > 1:
        metric = next(iter(next(iter(figures.values()))))
        ranked = sorted((own[metric], name) for name, own in figures.items() if metric in own)
        weakest = (f"{name} {format_cell(value)}" for value, name in ranked[:_WEAKEST_CLASSES])
        show(f"Weakest classes by {metric}: {', '.join(weakest)}. `expframe analyze` says why.")


def _show_quantization(result: Result) -> None:
    report, monitor, drop = result["quantization"], result["monitor"], quantization_drop(result)
    stages = ["float", "quantized", "onnx"]
    columns = [result["stages"][stage]["metrics"] for stage in stages]
    columns.append(report["unoptimized_metrics"])
    rows = [[name, *(metrics.get(name) for metrics in columns)] for name in result["metrics"]]
    sizes = {stage: f"{size / 1e6:.2f} MB" for stage, size in report["bytes"].items()}
    times = {stage: f"{1e3 * time:.2f} ms" for stage, time in report["latency_seconds"].items()}
    rows += [["size", *map(sizes.get, stages)], ["latency", *map(times.get, stages)]]
    print_table(["", "float", "simulated", "ONNX", "ONNX, not optimised"], rows)
    limit = report.get("max_drop")
    if drop > _LARGE_DROP * abs(columns[0][monitor]) or (limit is not None and drop > limit):
        show(f"Quantisation costs {drop:.4f} in {monitor}. These layers have the most error:")
        errors = report["layer_errors"].items()
        print_table(["layer", "error"], [(name, f"{error:.1%}") for name, error in errors])


def _show_verdict(verdict: Verdict, with_curves: bool = True) -> None:
    if rows := verdict_rows(verdict, with_curves):
        print_table(COLUMNS, rows)
    show(*verdict_notes(verdict))
    show(f"The gate {'passed' if verdict['passed'] else 'failed'} against {verdict['file']}")


def show_baseline(baseline: Baseline, first_run: Result) -> None:
    """The limits that a gate with the default settings will apply, if it runs all its seeds."""
    if baseline.kind == "speed":
        return
    finals = [run.final for run in baseline.runs]
    names = [name for name in (str(baseline.monitor), "loss") if name in finals[0]]
    samples, untrained = first_run["eval_samples"], untrained_figures(first_run)
    rule = Rule.of(Benchmark(), len(finals), 1, len(names), samples, is_sequential=True)
    bands = {n: rule.band([f[n] for f in finals], (), baseline.directions[n]) for n in names}
    bands = {name: band for name, band in bands.items() if band.detectable is not None}
    rows = [(name, band.expected, band.last_limit, band.detectable) for name, band in bands.items()]
    if rows:
        print_table(["name", "expected", "limit", "detects a drop of"], rows)
    show(f"The rule will be {rule.description}.")
    for name, band in bands.items():
        better = baseline.directions[name]
        if is_beyond_reach(band.last_limit, band.expected, better, untrained.get(name)):
            show(
                f"A model that has learnt nothing would meet that limit of {name}, so the gate may "
                "fail as too noisy. Raise benchmark.seeds, or validate on more samples."
            )


def show_sweep(sweep: SweepResult) -> None:
    results = [outcome.result for outcome in sweep.outcomes if outcome.result]
    names = list(dict.fromkeys(name for result in results for name in result["metrics"]))
    if len({result["task"] for result in results}) > 1 or len(names) > _MAX_METRICS:
        monitored = {result["monitor"] for result in results}
        names = [n for index, n in enumerate(names) if n in monitored or index < _MAX_METRICS // 2]
    rows, verdicts = [], {}
    for job in sweep.outcomes:
        status = "failed" if job.error else "done"
        if gate_failures(job.result):
            status = "failed the gate"
        label, metrics = " ".join(job.overrides), job.result.get("metrics", {})
        rows.append([job.number, label, status, *map(metrics.get, names)])
        if verdict := job.result.get("gate"):  # shown once, though several seeds may share it
            verdicts[id(verdict)] = label or f"job {job.number}", verdict
    for title, verdict in verdicts.values():
        show(f"\n{title}")
        _show_verdict(verdict, with_curves=False)
        if verdict["failures"]:
            show(*verdict["failures"])
    print_table(["job", "overrides", "status", *names], rows)
    show(f"Folder: {sweep.folder}")
    if sweep.best:
        job, name = sweep.best
        score = job.result["metrics"][name]
        show(f"Best: job {job.number}, {name} {score:.4f}, {' '.join(job.overrides)}")


def show_scans(scans: Mapping[str, "DatasetScan"]) -> None:
    for split, scan in scans.items():
        bad = scan.size - len(scan.usable)
        show(f"  {split}: {scan.size}" + (f", of which {bad} cannot be used" if bad else ""))
    counts = [scan.classes for scan in scans.values()]
    names = [name for name, _ in sum(counts, Counter[str]()).most_common()]
    if len(names) > _MAX_CLASSES:
        show(f"The most and the least frequent of {len(names)} classes:")
        names = names[: _MAX_CLASSES // 2] + names[-_MAX_CLASSES // 2 :]
    if names:
        rows = ([n, *(f"{c[n]} ({c[n] / max(c.total(), 1):.1%})" for c in counts)] for n in names)
        print_table(["class", *scans], rows)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(printable(column), overflow="fold")
    for row in rows:
        table.add_row(*map(format_cell, row))
    width = None if sys.stdout.isatty() else 1000  # in a log, a row stays on one line
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
