"""Reading a sweep's list of jobs, which a report needs too."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from expframe.migration import read_stored

SWEEP_FILE = "sweep.json"


class _Job(BaseModel):
    overrides: list[str]
    config: dict[str, Any]


class _Sweep(BaseModel):
    jobs: list[_Job]
    slurm: dict[str, Any] | None = None


def read_sweep_file(folder: Path) -> dict[str, Any]:
    """Empty if the folder is no sweep's. A job's index in `jobs` is the name of its folder."""
    if not (file := folder / SWEEP_FILE).exists():
        return {}
    return read_stored("sweep", file, "Restore it, or use another folder.", _Sweep)
