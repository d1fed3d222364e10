"""What it takes to repeat a run: the command, the code, the packages and the machine."""

import os
import platform
import subprocess
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from expframe.files import read_json, write_atomically, write_json
from expframe.processes import usable_cores
from expframe.runs.folder import RunFolder

PROVENANCE_FORMAT = 1


def record_start(folder: RunFolder, command: Sequence[str], hardware: dict[str, Any]) -> None:
    """Adds one entry for each start and resume, since the code or the machine may differ."""
    starts = []
    if folder.provenance_file.exists():
        starts = read_json(folder.provenance_file, PROVENANCE_FORMAT, "Delete it.")["starts"]
    commit = _git("rev-parse", "HEAD").decode().strip()
    diff_file = None
    if commit and (diff := _git("diff", "--no-ext-diff", "--no-color", "HEAD")):
        diff_file = f"start-{len(starts) + 1}.diff"
        write_atomically(folder.path / diff_file, diff)
    start = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": list(command),
        "working_folder": str(Path.cwd()),
        "git": {"commit": commit or None, "diff": diff_file},
        "hardware": {"host": platform.node(), "cores": usable_cores(), **hardware},
        "system": platform.platform(),
        "python": platform.python_version(),
        "packages": _packages(),
    }
    write_json(folder.provenance_file, {"format": PROVENANCE_FORMAT, "starts": [*starts, start]})


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _packages() -> dict[str, str]:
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
