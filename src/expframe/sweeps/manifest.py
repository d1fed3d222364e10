"""A sweep's jobs, and their record in sweep.json."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from expframe.config.identity import comparable_values, result_changes, result_values, with_values
from expframe.config.schema import Config
from expframe.config.stored import config_from_stored, config_to_stored
from expframe.config.sweeps import Slurm, checked_section
from expframe.config.trust import code_references, mark_trusted
from expframe.errors import InputError
from expframe.launch.script_copy import keep_script
from expframe.migration import read_stored, write_stored
from expframe.redaction import without_credentials
from expframe.runs.folder import RunFolder

SWEEP_FILE = "sweep.json"
STUDY_FILE = "study.json"
"""Beside it, where the sweep is a search."""


@dataclass(frozen=True)
class SweepJob:
    """One job of a sweep."""

    overrides: list[str]
    """Those that set it apart from the other jobs."""
    config: Config


def with_seeds(point: SweepJob, count: int) -> list[SweepJob]:
    if (first := point.config.seed) is None:
        raise InputError("Several seeds count up from seed, so it cannot be null.", "seed")
    others = [override for override in point.overrides if not override.startswith("seed=")]
    return [
        SweepJob([*others, f"seed={seed}"], with_values(point.config, {"seed": seed}))
        for seed in range(first, first + count)
    ]


def with_candidates(points: Sequence[SweepJob]) -> list[SweepJob]:
    """A gate over several seeds has a job for each."""
    expanded: list[SweepJob] = []
    for point in points:
        count = point.config.benchmark.candidates
        seeded = with_seeds(point, count) if count > 1 else [point]
        expanded += [own for own in seeded if count == 1 or own not in expanded]
    return expanded


def stored_points(folder: Path) -> list[SweepJob]:
    """By job number."""
    jobs = _stored(folder).get("jobs", [])
    return [
        SweepJob(
            list(map(without_credentials, job["overrides"])),
            config_from_stored(job["config"], folder / SWEEP_FILE, "Use another folder."),
        )
        for job in jobs
    ]


def stored_slurm(folder: Path) -> Slurm | None:
    plain = _stored(folder).get("slurm")
    return None if plain is None else checked_section(Slurm, "hydra.launcher", plain)


def register_jobs(
    points: Sequence[SweepJob], folder: Path, slurm: Slurm | None, may_add: bool
) -> dict[int, SweepJob]:
    """A job is known by its config and keeps its number; a new one takes the next."""
    known = stored_points(folder)
    numbered, unplaced = _recognise(points, known)
    if unplaced and not may_add:
        changes = result_changes(known[points.index(unplaced[0])].config, unplaced[0].config)
        raise InputError(
            f"These keys would change the results in {folder}: {', '.join(changes)}. "
            "To add jobs, repeat the sweep's command with the new values."
        )
    for old, point in itertools.product(known, [p for p in unplaced if p.config.script.name]):
        if result_changes(old.config, point.config).keys() == {"script.sha256"}:
            raise InputError(
                f"{point.config.script.file} was edited after this sweep began. Choose another "
                f"hydra.sweep.dir, or go on with the jobs' own copies: expframe resume {folder}"
            )
    for number, point in enumerate(unplaced, start=len(known)):
        numbered[number] = point
        keep_script(point.config.script, RunFolder(folder / str(number)))
    for point in points:
        mark_trusted(code_references(point.config))
    mark_trusted(slurm.code_references if slurm else {})
    everyone = dict(enumerate(known)) | numbered
    jobs = [
        {"overrides": p.overrides, "config": config_to_stored(p.config)} for p in everyone.values()
    ]
    content = {"slurm": slurm and slurm.model_dump(), "jobs": jobs}
    write_stored("sweep", folder / SWEEP_FILE, content)
    return dict(sorted(numbered.items()))


def _recognise(
    points: Sequence[SweepJob], known: Sequence[SweepJob]
) -> tuple[dict[int, SweepJob], list[SweepJob]]:
    numbered: dict[int, SweepJob] = {}
    unplaced = list(points)
    # Equal configs first, since jobs may differ only in keys that leave the result alone.
    secret_keys = {key for point in [*points, *known] for key in point.config.sources.secrets}
    for values in (comparable_values, result_values):
        free: dict[str, list[int]] = {}
        for number, old in enumerate(known):
            if number not in numbered:
                free.setdefault(_text(values(old.config, secret_keys)), []).append(number)
        waiting, unplaced = unplaced, []
        for point in waiting:
            twins = free.get(_text(values(point.config, secret_keys)), [])
            fitting = (n for n in twins if not result_changes(known[n].config, point.config))
            if (found := next(fitting, None)) is None:
                unplaced.append(point)
            else:
                twins.remove(found)
                numbered[found] = point
    return numbered, unplaced


def _text(values: dict[str, Any]) -> str:
    """Alike for 1 and 1.0."""
    return json.dumps(json.loads(json.dumps(values), parse_int=float), sort_keys=True)


def _stored(folder: Path) -> dict[str, Any]:
    if not (folder / SWEEP_FILE).exists():
        return {}
    content = read_stored("sweep", folder / SWEEP_FILE, "Use another folder.")
    if "jobs" not in content:
        raise InputError(f"{folder / SWEEP_FILE} has no 'jobs', so expframe did not write it.")
    return content


def require_sweep_folder(folder: Path) -> None:
    """It must be a sweep's already, or hold nothing under a name that a sweep writes to."""
    taken = [
        name for name in ("gate.md", "gate.xml", "slurm/queue.json") if (folder / name).exists()
    ]
    if not _stored(folder) and taken:
        raise InputError(
            f"{folder} is no sweep's folder, and a sweep would overwrite its {taken[0]}. "
            "Choose another folder with hydra.sweep.dir."
        )
