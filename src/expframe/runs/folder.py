"""The files of a run folder."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf._utils import get_omega_conf_dumper

from expframe.config.schema import Config
from expframe.config.secrets import stored_form
from expframe.config.validate import check_stored_config
from expframe.errors import InputError
from expframe.runs.result import RESULT_FORMAT, Result
from expframe.utils.files import read_json, read_yaml, require_format, write_atomically, write_json

GATE_FILES = ("gate.md", "gate.xml", "gate.png")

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
        self.provenance_file = path / "provenance.json"
        self.script_file = path / "script.py"
        self.log_file = path / "run.log"
        self.stacks_file = path / "stacks.txt"
        self.checkpoints = path / "checkpoints"
        self.reports = path / "reports"
        self.tensorboard = path / "tensorboard"

    def read_plain_config(self) -> dict[str, Any]:
        remedy = "Name a run's folder, or give a new run an empty one with hydra.run.dir=FOLDER."
        if not self.config_file.exists():
            raise InputError(f"{self.path} has no config.yaml. {remedy}")
        return require_format(read_yaml(self.config_file), self.config_file, 1, remedy)

    def read_config(self) -> Config:
        plain = self.read_plain_config()
        try:
            return check_stored_config(plain)
        except InputError as error:
            raise InputError(f"{self.config_file}: {error}") from None

    def write_config(self, config: Config) -> None:
        # OmegaConf's dumper also quotes text such as 1e3, which Hydra would read as a number.
        dumper = get_omega_conf_dumper()
        text = yaml.dump(stored_form(config), Dumper=dumper, sort_keys=False, allow_unicode=True)
        write_atomically(self.config_file, text)

    def read_result(self) -> Result:
        """Empty before the first start."""
        if not self.result_file.exists():
            return {}
        remedy = "Delete it and resume: it is rebuilt from the last checkpoint."
        return cast(Result, read_json(self.result_file, RESULT_FORMAT, remedy))

    def write_result(self, result: Mapping[str, Any]) -> None:
        write_json(self.result_file, {"format": RESULT_FORMAT, **result})

    def update_result(self, **fields: Any) -> None:
        self.write_result({**self.read_result(), **fields})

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

    def checkpoint_files(self, stage: str | None = None) -> list[CheckpointFile]:
        """Oldest first."""
        matches = ((_CHECKPOINT.fullmatch(p.name), p) for p in self.checkpoints.glob("*.pt"))
        return sorted(
            CheckpointFile(int(match["step"]), match["stage"], match["checksum"], path)
            for match, path in matches
            if match and stage in (None, match["stage"])
        )

    def event_files(self) -> list[Path]:
        """Those that expframe wrote. A user's code may put its own beside them."""
        return [path for path in self.tensorboard.glob("*/*") if _EVENTS.fullmatch(path.name)]

    def has_progress(self) -> bool:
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
        """What is there under a name that a run writes to, apart from its config and script."""
        files = [self.result_file, self.provenance_file, self.log_file, self.stacks_file]
        files += [self.reports, *(self.path / name for name in GATE_FILES)]
        files += [*self.path.glob("start-*.diff"), *self.path.glob("*-profile.json")]
        return [path for path in [*self._training_outputs(), *files] if os.path.lexists(path)]

    def clear_failed_start(self) -> None:
        """Removes what a run without progress has written, file by file."""
        files = [self.metrics_file, self.provenance_file, *self.path.glob("start-*.diff")]
        for path in [*files, *self.event_files(), *(f.path for f in self.checkpoint_files())]:
            path.unlink(missing_ok=True)

    def _training_outputs(self) -> list[Path]:
        weights = [self.weights_file, self.onnx_file, self.float_onnx_file, self.checkpoints]
        return [*weights, self.metrics_file, self.tensorboard]
