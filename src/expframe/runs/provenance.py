"""What it takes to repeat a run: the command, the code, the packages and the machine."""

import os
import platform
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from expframe.migration import NUMERICS_VERSION, read_stored, write_stored
from expframe.redaction import redact
from expframe.runs.folder import RunFolder
from expframe.utils.files import write_atomically
from expframe.utils.system import usable_cores
from expframe.utils.user_code import imported_files

_NUMERIC_PACKAGES = ("numpy", "opencv-python-headless", "pillow", "timm", "torch", "torchvision")


class Environment(BaseModel):
    """What a run's bits and speed depend on, beyond its code and config."""

    processor: str
    cores: int
    versions: dict[str, str] = {}

    @classmethod
    def of(cls, platform: str, cores: int, packages: Mapping[str, str]) -> "Environment":
        processor = platform.rpartition(", torch ")[0]
        return cls(processor=processor, cores=cores, versions=_numeric(packages))

    @property
    def machine(self) -> str:
        return f"{self.processor} with {self.cores} cores"

    def differences(self, baseline: "Environment") -> list[str]:
        """The differences that can change the weights, in words."""
        new, old = ({"the processor": e.processor, **e.versions} for e in (self, baseline))
        return [f"{k} was {old.get(k)}, and is {new[k]}" for k in new if new[k] != old.get(k)]


class _Hardware(BaseModel):
    platform: str
    cores: int


class _Start(BaseModel):
    git: dict[str, Any]
    hardware: _Hardware
    packages: dict[str, str]


class _Provenance(BaseModel):
    starts: list[_Start]


def numeric_versions() -> dict[str, str]:
    return _numeric(installed_packages())


def _numeric(packages: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): v for name, v in packages.items() if name.lower() in _NUMERIC_PACKAGES}


def first_start(folder: RunFolder) -> dict[str, Any] | None:
    return next(iter(_read_starts(folder)), None)


def first_commit(folder: RunFolder) -> str | None:
    return start["git"].get("commit") if (start := first_start(folder)) else None


def read_environment(folder: RunFolder) -> Environment | None:
    """The environment of the run's last start or resume."""
    if not (starts := _read_starts(folder)):
        return None
    hardware = starts[-1]["hardware"]
    return Environment.of(hardware["platform"], hardware["cores"], starts[-1]["packages"])


class ProvenanceWriter:
    """Adds one entry for each start and resume, since the code or the machine may differ."""

    def __init__(self, folder: RunFolder, enabled: bool = True) -> None:
        self._folder, self._enabled = folder, enabled
        self._config_files: set[Path] = set()
        self._recorded_files: set[Path] = set()
        self._diff = b""

    def record_start(
        self, command: Sequence[str], hardware: dict[str, Any], config_files: Iterable[str]
    ) -> None:
        if not self._enabled:
            return
        self._config_files = {Path(file).resolve() for file in config_files}
        start = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "command": list(map(redact, command)),
            "working_folder": str(Path.cwd()),
            "git": {"commit": _git("rev-parse", "HEAD").decode().strip() or None, "diff": None},
            "hardware": {"host": platform.node(), "cores": usable_cores(), **hardware},
            "system": platform.platform(),
            "python": platform.python_version(),
            "packages": installed_packages(),
            "arithmetic": NUMERICS_VERSION,
        }
        self._write([*_read_starts(self._folder), start])

    def record_uncommitted_changes(self) -> None:
        """Adds to `start-N.diff` the uncommitted changes to the code and configs that were loaded
        since the last call. The rest of the repository may hold secrets."""
        if not self._enabled:
            return
        loaded = (self._config_files | imported_files()) - self._recorded_files
        self._recorded_files |= loaded
        if diff := _git_diff(loaded):
            self._diff += os.fsencode(redact(os.fsdecode(diff)))
            starts = _read_starts(self._folder)
            name = starts[-1]["git"]["diff"] = f"start-{len(starts)}.diff"
            write_atomically(self._folder.path / name, self._diff)
            self._write(starts)

    def _write(self, starts: list[dict[str, Any]]) -> None:
        write_stored("provenance", self._folder.provenance_file, {"starts": starts})


def _read_starts(folder: RunFolder) -> list[dict[str, Any]]:
    if not folder.provenance_file.exists():
        return []
    content = read_stored("provenance", folder.provenance_file, "Delete it.", _Provenance)
    return list(content["starts"])


def _git_diff(files: set[Path]) -> bytes:
    root = os.fsdecode(_git("rev-parse", "--show-toplevel")).strip() if files else ""
    # With no file of the user's in it, the repository may be a stranger's, whose settings can make
    # `git diff` run a program.
    if not (paths := sorted(str(path) for path in files if root and path.is_relative_to(root))):
        return b""
    options = ["--no-ext-diff", "--no-textconv", "--no-color"]
    return _git("--literal-pathspecs", "diff", *options, "HEAD", "--", *paths)


@cache
def installed_packages() -> dict[str, str]:
    metadata = (distribution.metadata for distribution in distributions())
    return dict(sorted((m["Name"], m["Version"]) for m in metadata if m and "Name" in m))


def _git(*arguments: str) -> bytes:
    """Empty outside a repository."""
    environment = {**os.environ, "GIT_OPTIONAL_LOCKS": "0"}
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, env=environment, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return b""
    return done.stdout if done.returncode == 0 else b""
