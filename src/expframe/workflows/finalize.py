"""The end of a run: the test split, the task's reports, the weights' file and result.json."""

from pathlib import Path
from typing import Any

from expframe.engine.runtime import Runtime, StageLogger
from expframe.engine.weights import copy_to_cpu, weights_sha256, write_weights
from expframe.errors import InputError, RunFailed
from expframe.runs.identity_file import record_code
from expframe.runs.result import PERFORMANCE_DIRECTIONS, Result, StageResult
from expframe.utils.user_code import imported_code
from expframe.workflows.parts import Parts
from expframe.workflows.samples_file import record_samples
from expframe.workflows.speed import measure_speed
from expframe.workflows.weight_files import read_weights


def finalize_run(
    name: str, last_stage: StageResult, parts: Parts, runtime: Runtime, fields: Result | None = None
) -> None:
    """`fields` go into result.json too, over those of the last stage."""
    group, folder, model = runtime.group, runtime.folder, parts.model
    evaluator, logger = parts.validation.evaluator, StageLogger(runtime, name, model)
    fields = Result(reports={}) | (fields or Result())
    if parts.config.benchmark.mode == "performance":
        measure_speed(last_stage, parts)
        fields["directions"] = PERFORMANCE_DIRECTIONS
        fields["monitor"] = next(iter(last_stage["metrics"]))
    elif parts.config.benchmark.mode != "trace":
        fields["monitor"] = parts.validation.monitor.name_among(last_stage["metrics"])
        if parts.splits.test is not None:
            test_metrics = evaluator.score(model, parts.splits.test, "test/")
            logger.log_scalars(last_stage["steps"], len(last_stage["history"]), test_metrics)
            last_stage["metrics"] = last_stage["metrics"] | test_metrics
        for split, dataset in parts.splits.by_name().items():
            if evaluator.has_final_report and split != "train":
                report = evaluator.final_report(model, dataset, folder.reports / split)
                fields["reports"][split] = report
        if runtime.trace_writer.is_on:
            runtime.trace_writer.put_predictions(evaluator.final_summaries(model, parts.splits.val))
            runtime.trace_writer.flush()

    weights = copy_to_cpu(model.state_dict())
    fields["weights_sha256"] = sha256 = weights_sha256(weights)
    if len(set(group.all_gather(sha256))) > 1:
        raise RunFailed(
            "The ranks ended with different weights. "
            "A callback that changes the model must set every_rank = True."
        )
    if group.is_main:
        _require_no_other_weights(folder.weights_file, sha256)
        known: dict[str, Any] = {**last_stage, **fields}
        scored = {"scored_weights": known["scored_weights"], "scored_step": known["scored_step"]}
        record_samples(folder, parts.config, parts.splits)
        if not folder.weights_file.exists():
            write_weights(folder.weights_file, weights, parts.weights_metadata | {"scored": scored})
        record_code(folder, imported_code())
    runtime.provenance_writer.record_uncommitted_changes()

    # The file says `completed` only once every rank's callbacks have run, so a kill repeats them.
    writer = runtime.result_writer
    result = group.broadcast_from_main(lambda: writer.preview_completed(name, last_stage, fields))
    logger.call_callbacks("on_end", last_stage["steps"], result)
    group.barrier()
    group.broadcast_from_main(lambda: writer.replace(result))


def _require_no_other_weights(path: Path, sha256: str) -> None:
    """A finished run is completed again if its result.json was removed."""
    if path.exists() and weights_sha256(read_weights(path).tensors) != sha256:
        raise InputError(
            f"{path} holds other weights than this run has ended with, and would be lost. "
            "Move it away, and resume."
        )
