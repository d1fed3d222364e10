"""What the readers of result.json rely on, so that a file of another shape is named at once."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from expframe.runs.result import Direction

_Figures = dict[str, float | None]
_ONCE_COMPLETED = {"task", "seed", "steps", "metrics", "history", "stages", "exact", "data"}
_ONCE_COMPLETED |= {"monitor", "directions", "eval_samples", "weights_sha256"}


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class _Epoch(_Strict):
    loss: float | None
    metrics: _Figures


class _Stage(_Strict):
    metrics: _Figures
    history: list[_Epoch]
    seconds: dict[str, float]


class _Verdict(_Strict):
    passed: bool
    failures: list[str]


class StoredResult(_Strict):
    status: Literal["running", "completed", "interrupted", "failed"] = "running"
    error: str | None = None
    task: str = ""
    seed: int = 0
    steps: int = 0
    metrics: _Figures = {}
    history: list[_Epoch] = []
    stages: dict[str, _Stage] = {}
    exact: bool = False
    data: dict[str, str] = {}
    monitor: str = ""
    directions: dict[str, Direction] = {}
    eval_samples: int = 0
    weights_sha256: str | None = None
    reports: dict[str, dict[str, Any]] = {}
    gate: _Verdict | None = None

    @model_validator(mode="after")
    def _is_whole_once_completed(self) -> Self:
        if self.status == "completed" and (missing := _ONCE_COMPLETED - self.model_fields_set):
            raise ValueError(f"a completed run has '{min(missing)}'")
        return self
