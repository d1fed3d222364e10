"""The content of result.json."""

from typing import Any, Literal, TypedDict

RESULT_FORMAT = 1

Metrics = dict[str, float]


class Epoch(TypedDict):
    epoch: int
    """Counted from 1."""
    step: int
    loss: float | None
    """The mean over the epoch's samples; None if every step was skipped."""
    terms: dict[str, float]
    metrics: Metrics
    """Empty if the epoch was not evaluated."""


class Stage(TypedDict):
    metrics: Metrics
    steps: int
    history: list[Epoch]
    initial_metrics: Metrics
    scored_weights: Literal["last", "best", "ema", "best_ema"]
    scored_step: int
    stopped_early: bool
    skipped_steps: int
    samples_per_second: float | None
    exact: bool


class Result(TypedDict, total=False):
    """A run's outcome. The fields of its last stage stand here too."""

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
    parameters: int
    has_own_model: bool
    """Whether an experiment in Python trained a model that the config does not describe."""
    monitor: str
    directions: dict[str, Literal["higher", "lower"]]
    data: dict[str, str]
    """Each split's fingerprint."""
    dropped: dict[str, dict[str, int]]
    """By split, what its data sets left out, by reason."""
    reports: dict[str, dict[str, Any]]
    """By split, what the task adds to its metrics."""
    eval_samples: int
    weights_sha256: str | None
    stages: dict[str, Stage]
    gate: dict[str, Any] | None
    metrics: Metrics
    steps: int
    history: list[Epoch]
    initial_metrics: Metrics
    scored_weights: str
    scored_step: int
    stopped_early: bool
    skipped_steps: int
    samples_per_second: float | None
    exact: bool
