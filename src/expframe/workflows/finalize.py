"""The end of a run: the test split, the task's reports, the weights and result.json."""

from pathlib import Path
from typing import Any

from expframe.engine.objective import Objective
from expframe.engine.reporter import Reporter
from expframe.engine.runtime import Run
from expframe.engine.weights import copy_weights, read_weights, weights_sha256, write_weights
from expframe.errors import InputError, RunFailed
from expframe.runs.result import PERFORMANCE_DIRECTIONS, Stage
from expframe.workflows.speed import with_performance


def complete(name: str, stage: Stage, objective: Objective, run: Run, **more: Any) -> None:
    """`stage` is the last. `more` goes into result.json over what that stage says."""
    reporter = Reporter(run, name, objective.model)
    is_timed = run.config.benchmark.mode == "performance"
    if is_timed:
        stage = with_performance(stage, objective, run)
    elif run.data.test is not None:
        test_metrics = run.evaluator.score(objective.model, {"test": run.data.test})
        reporter.log(stage["steps"], len(stage["history"]), test_metrics)
        stage["metrics"] = stage["metrics"] | test_metrics

    weights = copy_weights(objective.model)
    hashes = run.ranks.gather(weights_sha256(weights))
    if len(set(hashes)) > 1:
        raise RunFailed(
            "The ranks ended with different weights. "
            "A callback that changes the model must set every_rank = True."
        )
    scored = {name: samples for name, samples in run.data.splits().items() if name != "train"}
    reports = {} if is_timed else run.evaluator.report(objective.model, scored, run.folder.reports)
    earlier = run.ranks.from_main(run.folder.read_result)
    stages = {**earlier.get("stages", {}), name: stage}
    result: dict[str, Any] = {**earlier, **stage, **more, "stages": stages}
    result["exact"] = all(own["exact"] for own in stages.values())
    result |= {"reports": reports, "weights_sha256": hashes[0], "status": "completed"}
    if is_timed:
        result.pop("step_rates", None)
        result |= {"directions": PERFORMANCE_DIRECTIONS, "monitor": next(iter(stage["metrics"]))}
    if run.ranks.is_main:
        _require_no_other_weights(run.folder.weights_file, hashes[0])
        write_weights(run.folder.weights_file, weights, run.data.facts, objective.model)
        run.code_diff.update()
    reporter.call("on_end", stage["steps"], result)
    run.ranks.gather(None)
    run.ranks.from_main(lambda: run.folder.write_result(result))


def _require_no_other_weights(path: Path, sha256: str) -> None:
    """A finished run is completed again if its result.json was removed."""
    if path.exists() and weights_sha256(read_weights(path).tensors) != sha256:
        raise InputError(
            f"{path} holds other weights than this run has ended with, and would be lost. "
            "Move it away, and resume."
        )
