"""The tables that commands end with. Users' text in them is never read as markup."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from expframe.config.catalog import Catalog
from expframe.config.scripts import known_scripts
from expframe.launch.sweep import Ending
from expframe.runs.result import Result

_SCORED = {
    "last": "the last weights",
    "best": "the best weights",
    "ema": "the averaged weights",
    "best_ema": "the best averaged weights",
}


def show_result(result: Result) -> None:
    _show(["metric", "value"], result["metrics"].items())
    print(
        f"Scored {_SCORED[result['scored_weights']]}, of step {result['scored_step']}, "
        f"on {result['eval_samples']} samples."
    )
    if result["stopped_early"]:
        print(f"Stopped early, after step {result['steps']}.")
    if result["skipped_steps"]:
        print(f"Skipped {result['skipped_steps']} of {result['steps']} steps.")
    if verdict := result.get("gate"):
        _show_verdict(verdict)
    print(f"Weights: sha256 {result['weights_sha256']}")
    print(f"Folder:  {result['folder']}")


def _show_verdict(verdict: Mapping[str, Any]) -> None:
    columns = ["epoch", "name", "expected", "measured", "limit"]
    rows = [
        [
            *(c[column] for column in columns),
            "FAILED" if not c["passed"] else "passed" if c["limit"] is not None else "",
        ]
        for c in verdict["comparisons"]
    ]
    _show([*columns, "verdict"], rows)
    print(f"The gate {'passed' if verdict['passed'] else 'failed'} against {verdict['file']}")


def show_sweep(endings: Sequence[Ending], folder: Path) -> None:
    names = list(dict.fromkeys(name for e in endings for name in e.result.get("metrics", {})))
    rows = []
    for ending in endings:
        status = "failed" if ending.error else "failed the gate" if ending.failed_gate else "done"
        metrics = {} if ending.error else ending.result["metrics"]
        overrides = " ".join(ending.point.overrides)
        rows.append([ending.number, overrides, status, *(metrics.get(name) for name in names)])
    _show(["job", "overrides", "status", *names], rows)
    print(f"Folder: {folder}")


def show_choices(catalog: Catalog) -> None:
    by_task: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for group in catalog.groups():
        for choice in catalog.choices(group):
            by_task[catalog.task_of(group, choice) or "any task"][group].append(choice)
    for task in sorted(by_task, key=lambda task: (task == "any task", task)):
        print(task)
        for group, choices in by_task[task].items():
            print(f"  {group:<12}{', '.join(choices)}")
    print(f"  {'script':<12}{', '.join(known_scripts())}")


def _show(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    width = None if sys.stdout.isatty() else 1000  # in a log, a row stays on one line
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
