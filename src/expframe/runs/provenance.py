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

from expframe.redaction import redact
from expframe.runs.folder import RunFolder
from expframe.utils.files import read_json, write_atomically, write_json
from expframe.utils.system import usable_cores
from expframe.utils.user_code import imported_files

PROVENANCE_FORMAT = 1

_NUMERIC_PACKAGES = ("numpy", "opencv-python-headless", "pillow", "timm", "torch", "torchvision")


class Environment(BaseModel):
    """What a run's bits and speed depend on, beyond its code and config."""

    processor: str
    cores: int
    versions: dict[str, str] = {}

    @classmethod
    def of(cls, platform: str, cores: int, packages: Mapping[str, str]) -> "Environment":
        versions = {k.lower(): v for k, v in packages.items() if k.lower() in _NUMERIC_PACKAGES}
        return cls(processor=platform.rpartition(", torch ")[0], cores=cores, versions=versions)

    @property
    def machine(self) -> str:
        return f"{self.processor} with {self.cores} cores"

    def differences(self, baseline: "Environment") -> list[str]:
        """Those that can change the bits."""
        new, old = ({"the processor": e.processor, **e.versions} for e in (self, baseline))
        return [f"{k} was {old.get(k)}, and is {new[k]}" for k in new if new[k] != old.get(k)]


def read_environment(folder: RunFolder) -> Environment | None:
    """Of the run's last start."""
    if not folder.provenance_file.exists():
        return None
    start = read_json(folder.provenance_file, PROVENANCE_FORMAT, "Delete it.")["starts"][-1]
    hardware = start["hardware"]
    return Environment.of(hardware["platform"], hardware["cores"], start["packages"])


def record_start(folder: RunFolder, command: Sequence[str], hardware: dict[str, Any]) -> None:
    """Adds one entry for each start and resume, since the code or the machine may differ."""
    starts = []
    if folder.provenance_file.exists():
        starts = read_json(folder.provenance_file, PROVENANCE_FORMAT, "Delete it.")["starts"]
    commit = _git("rev-parse", "HEAD").decode().strip()
    start = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": list(map(redact, command)),
        "working_folder": str(Path.cwd()),
        "git": {"commit": commit or None, "diff": None},
        "hardware": {"host": platform.node(), "cores": usable_cores(), **hardware},
        "system": platform.platform(),
        "python": platform.python_version(),
        "packages": installed_packages(),
    }
    write_json(folder.provenance_file, {"format": PROVENANCE_FORMAT, "starts": [*starts, start]})


class CodeDiff:
    """`start-N.diff`: the uncommitted changes to the code and configs that this start loaded.
    The rest of the repository is none of the run's business, and may hold secrets."""

    def __init__(self, folder: RunFolder, config_files: Iterable[str]) -> None:
        self._folder, self._config_files = folder, {Path(file).resolve() for file in config_files}
        self._seen: set[Path] = set()
        self._diff = b""

    def update(self) -> None:
        """Adds the files that were loaded since the last call."""
        loaded = (self._config_files | imported_files()) - self._seen
        self._seen |= loaded
        root = os.fsdecode(_git("rev-parse", "--show-toplevel")).strip() if loaded else ""
        # With no file of the user's in it, the repository may be a stranger's, whose settings can
        # make `git diff` run a program.
        paths = sorted(str(path) for path in loaded if root and path.is_relative_to(root))
        options = ["--no-ext-diff", "--no-textconv", "--no-color"]
        if not paths or not (
            diff := _git("--literal-pathspecs", "diff", *options, "HEAD", "--", *paths)
        ):
            return
        self._diff += os.fsencode(redact(os.fsdecode(diff)))
        provenance = read_json(self._folder.provenance_file, PROVENANCE_FORMAT, "Delete it.")
        name = provenance["starts"][-1]["git"]["diff"] = f"start-{len(provenance['starts'])}.diff"
        write_atomically(self._folder.path / name, self._diff)
        write_json(self._folder.provenance_file, provenance)


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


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
