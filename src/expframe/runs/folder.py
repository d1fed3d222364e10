"""The files of a run folder."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from expframe.migration import read_stored
from expframe.runs.result import Result
from expframe.runs.result_shape import StoredResult

_CHECKPOINT = re.compile(r"(?P<stage>.+)-(?P<step>\d{8,})-(?P<checksum>[0-9a-f]{16})\.pt")
_EVENTS = re.compile(r"events\.out\.tfevents\.\d+\.\d{6}")  # other writers add a host's name


@dataclass(frozen=True, order=True)
class CheckpointFile:
    """The name carries the checksum, so one rename publishes both."""

    step: int
    stage: str
    checksum: str
    path: Path


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.yaml"
        self.result_file = path / "result.json"
        self.metrics_file = path / "metrics.jsonl"
        self.weights_file = path / "model.safetensors"
        self.onnx_file = path / "model.onnx"
        self.float_onnx_file = path / "float.onnx"
        self.identity_file = path / "identity.json"
        self.samples_file = path / "samples.safetensors"
        self.trace_file = path / "step-trace.json"
        self.provenance_file = path / "provenance.json"
        self.script_file = path / "script.py"
        self.log_file = path / "run.log"
        self.stacks_file = path / "stacks.txt"
        self.checkpoints = path / "checkpoints"
        self.candidates = path / "candidates"  # the further seeds that a gate has run
        self.reports = path / "reports"
        self.tensorboard = path / "tensorboard"

    def read_result(self) -> Result:
        """Empty before the first start."""
        if not self.result_file.exists():
            return {}
        remedy = "Delete it and resume: it is rebuilt from the last checkpoint."
        return cast(Result, read_stored("result", self.result_file, remedy, StoredResult))

    def latest_scalars(self) -> dict[str, Any]:
        """The last whole line of metrics.jsonl, which may be growing."""
        try:
            with self.metrics_file.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 2**14))
                return dict(json.loads(file.read().split(b"\n")[-2]))
        except (OSError, IndexError, ValueError):
            return {}

    def is_completed(self) -> bool:
        return self.read_result().get("status") == "completed"

    def checkpoint_path(self, stage: str, step: int, checksum: str) -> Path:
        return self.checkpoints / f"{stage}-{step:08d}-{checksum}.pt"

    def best_weights_file(self, stage: str) -> Path:
        return self.checkpoints / f"{stage}-best.safetensors"

    def checkpoint_files(self, stage: str | None = None) -> list[CheckpointFile]:
        """Oldest first."""
        matches = ((_CHECKPOINT.fullmatch(p.name), p) for p in self.checkpoints.glob("*.pt"))
        return sorted(
            CheckpointFile(int(match["step"]), match["stage"], match["checksum"], path)
            for match, path in matches
            if match and stage in (None, match["stage"])
        )

    def event_files(self) -> list[Path]:
        """TensorBoard's files that expframe wrote. A user's code may put others beside them."""
        return [path for path in self.tensorboard.glob("*/*") if _EVENTS.fullmatch(path.name)]

    def has_work_to_keep(self) -> bool:
        """Whether anything would be lost by starting afresh."""
        if not self.result_file.exists():  # it is written before all else, so it was removed
            return any(path.exists() for path in self._training_outputs())
        return (
            self.read_result().get("steps", 0) > 0
            or self.is_completed()
            or self.weights_file.exists()
            or any(file.step > 0 for file in self.checkpoint_files())
        )

    def outputs(self) -> list[Path]:
        """The existing paths that a run would write to, apart from its config and script."""
        files = [self.result_file, self.provenance_file, self.log_file, self.stacks_file]
        files += [self.identity_file, self.samples_file, self.trace_file, self.candidates]
        files += [self.reports, *(self.path / f"gate.{suffix}" for suffix in ("md", "xml", "png"))]
        files += [*self.path.glob("start-*.diff"), *self.path.glob("*-profile.json")]
        return [path for path in [*self._training_outputs(), *files] if os.path.lexists(path)]

    def clear_failed_start(self) -> None:
        """Removes what a run without progress has written, file by file."""
        files = [self.metrics_file, self.provenance_file, self.samples_file, self.trace_file]
        files += self.path.glob("start-*.diff")
        for path in [*files, *self.event_files(), *(f.path for f in self.checkpoint_files())]:
            path.unlink(missing_ok=True)

    def _training_outputs(self) -> list[Path]:
        weights = [self.weights_file, self.onnx_file, self.float_onnx_file, self.checkpoints]
        return [*weights, self.metrics_file, self.tensorboard]
