"""The content of result.json."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict

Metrics = dict[str, float]
MetricValues = Mapping[str, float | None]
Direction = Literal["higher", "lower"]

TRAINING_SPEED, INFERENCE_SPEED = "train_samples_per_second", "inference_samples_per_second"
PEAK_MEMORY = "peak_memory_mb"
PERFORMANCE_DIRECTIONS: dict[str, Direction] = {
    TRAINING_SPEED: "higher",
    INFERENCE_SPEED: "higher",
    PEAK_MEMORY: "lower",
}


class Epoch(TypedDict):
    epoch: int  # counted from 1
    step: int
    loss: float | None  # the mean over the epoch's samples; None if every step was skipped
    terms: dict[str, float]
    metrics: Metrics  # empty if the epoch was not evaluated


class StageResult(TypedDict, total=False):
    metrics: Metrics
    steps: int
    history: list[Epoch]
    initial_metrics: Metrics
    first_loss: float | None
    scored_weights: Literal["last", "best", "ema", "best_ema", "given"]
    scored_step: int
    stopped_early: bool
    skipped_steps: int
    first_epoch_sha256: str | None
    samples_per_second: float | None
    exact: bool
    seconds: dict[str, float]  # where the first rank's time went
    bytes_held: int  # the first rank's memory in parameters, gradients and the optimiser's state
    step_rates: list[float]  # each step's samples a second
    quartiles: dict[str, list[float]]  # each speed's lower and upper, under benchmark=performance


class Quantization(TypedDict):
    """Facts about a quantised model. File sizes and latencies are by stage."""

    bytes: dict[str, int]
    latency_seconds: dict[str, float]
    unoptimized_metrics: Metrics
    """The ONNX file's metrics with ONNX Runtime's graph optimisations off."""
    layer_errors: dict[str, float]
    """The largest quantisation errors, each as a fraction of its layer's output."""
    max_drop: NotRequired[float | None]


class Comparison(TypedDict):
    epoch: int  # 0 where nothing was trained
    name: str
    expected: float
    measured: float | None
    limit: float | None  # None where the metric is only shown
    detectable: float | None
    band: list[float]  # the range that noise between seeds explains, from low to high
    passed: bool
    improved: bool
    in_doubt: NotRequired[bool]  # it neither passed nor failed
    too_noisy: NotRequired[bool]  # it failed, since a model that has learnt nothing would pass


class Verdict(TypedDict):
    mode: str
    file: str | None
    passed: bool
    failures: list[str]
    rule: str
    seeds: list[int]
    identical: bool | None  # None where the weights need not be the baseline's
    changed: dict[str, list[Any]]  # the baseline's value and this run's, by key
    notes: list[str]
    comparisons: list[Comparison]
    candidates_wanted: NotRequired[int]  # in all, while it is in doubt. Such a verdict is not kept.


class Parent(TypedDict):
    """The run that this one was forked from."""

    id: str | None
    checkpoint: str
    step: int
    setting: str  # the same for the forks of one recipe's seeds, which a report pools


class Result(StageResult, total=False):
    """A run's outcome. The fields of its last stage are repeated at the top level."""

    format: int
    status: Literal["running", "completed", "interrupted", "failed"]
    error: str | None
    id: str
    folder: str
    tags: list[str]
    note: str
    task: str
    seed: int
    ranks: int
    parent: Parent
    overrides: list[str]  # from `expframe.sweep` alone
    parameters: int
    hub_models: dict[
        str, dict[str, Any]
    ]  # by name, the `revision` and each weights file's `sha256`
    has_own_model: bool
    """Whether an experiment in Python trained a model that the config does not describe."""
    edited_code: list[str]
    """In a run that only evaluates, the user's files that have changed since the training."""
    monitor: str
    directions: dict[str, Direction]
    data: dict[str, str]  # each split's fingerprint
    images: dict[str, Any]  # their channels if not 3, and the range of deep ones
    dropped: dict[str, dict[str, int]]  # by split, what its data sets left out, by reason
    dropped_examples: dict[str, dict[str, list[str]]]  # a few names for each of those counts
    reports: dict[str, dict[str, Any]]  # by split, what the task adds to its metrics
    eval_samples: int
    weights_sha256: str | None
    stages: dict[str, StageResult]
    gate: Verdict | None
    quantization: Quantization


def untrained_stage(metrics: Metrics, exact: bool, seconds: float) -> StageResult:
    return StageResult(
        metrics=metrics,
        steps=0,
        history=[],
        initial_metrics=metrics,
        scored_weights="given",
        scored_step=0,
        stopped_early=False,
        skipped_steps=0,
        samples_per_second=None,
        exact=exact,
        seconds={"evaluation": seconds},
    )


def epoch_metrics(result: Result) -> list[MetricValues]:
    """Each epoch's loss and metrics, through all stages."""
    stages = result.get("stages", {}).values()
    histories = [stage["history"] for stage in stages] if len(stages) > 1 else [result["history"]]
    return [{"loss": e["loss"], **e["metrics"]} for history in histories for e in history]


def final_metrics(result: Result) -> MetricValues:
    """The validation metrics and, if anything was trained, the last epoch's loss."""
    epochs = [] if "quartiles" in result else epoch_metrics(result)
    loss = {"loss": epochs[-1]["loss"]} if epochs else {}
    return loss | {name: v for name, v in result["metrics"].items() if name in result["directions"]}


def protocol_of(result: Result) -> dict[str, Any]:
    """By split, the settings without which the task's metrics cannot be compared."""
    reports = result.get("reports", {}).items()
    return {split: report["protocol"] for split, report in reports if "protocol" in report}


def scoring_of(result: Result) -> tuple[Any, ...]:
    """The validation data and the protocol, without which metrics cannot be ranked."""
    return result["data"].get("val"), protocol_of(result).get("val")


def quantization_drop(result: Result) -> float:
    """By how much the ONNX file's monitored metric is worse than float."""
    name, stages = result["monitor"], result["stages"]
    drop = stages["float"]["metrics"][name] - stages["onnx"]["metrics"][name]
    return drop if result["directions"][name] == "higher" else -drop


def gate_failures(result: Result) -> list[str]:
    failures = list(verdict["failures"]) if (verdict := result.get("gate")) else []
    limit = result["quantization"].get("max_drop") if "quantization" in result else None
    if limit is not None and (drop := quantization_drop(result)) > limit + 1e-9:
        cost = f"quantisation costs {drop:.4f} in {result['monitor']}"
        failures.append(f"{cost}, and quantize.max_drop is {limit:g}")
    return failures
