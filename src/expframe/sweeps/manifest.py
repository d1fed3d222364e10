"""A sweep's jobs, and their record in sweep.json."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from expframe.config.compose import Composer
from expframe.config.identity import (
    comparable_values,
    result_changes,
    result_values,
    with_stored_defaults,
    with_values,
)
from expframe.config.schema import Config
from expframe.config.stored import config_from_stored, config_to_stored
from expframe.config.sweeps import Slurm, validate_section
from expframe.config.trust import code_references, mark_trusted
from expframe.errors import InputError
from expframe.launch.job_folder import copy_script
from expframe.migration import write_stored
from expframe.redaction import without_credentials
from expframe.runs.folder import RunFolder
from expframe.runs.identity import CONFIG_PARTS, Identity, differences, listed
from expframe.runs.sweep_file import SWEEP_FILE, read_sweep_file
from expframe.utils.terminal import command

STUDY_FILE = "study.json"  # only a search has one


@dataclass(frozen=True)
class SweepJob:
    overrides: list[str]  # only those that differ between the sweep's jobs
    config: Config


def expand_grid(composer: Composer, overrides: Sequence[str]) -> list[SweepJob]:
    combinations = composer.expand_grid(overrides)
    common = set.intersection(*map(set, combinations))
    return [
        SweepJob([without_credentials(o) for o in job if o not in common], composer.config(job, n))
        for n, job in enumerate(combinations)
    ]


def expand_seeds(job: SweepJob, count: int) -> Iterator[SweepJob]:
    if (first := job.config.seed) is None:
        raise InputError("Several seeds count up from seed, so it cannot be null.", "seed")
    others = [override for override in job.overrides if not override.startswith("seed=")]
    for seed in range(first, first + count):
        yield SweepJob([*others, f"seed={seed}"], with_values(job.config, {"seed": seed}))


def expand_candidates(jobs: Sequence[SweepJob]) -> list[SweepJob]:
    """A gate over several seeds has a job for each."""
    expanded: list[SweepJob] = []
    for job in jobs:
        if (count := job.config.benchmark.first_candidates) > 1:
            expanded += [seeded for seeded in expand_seeds(job, count) if seeded not in expanded]
        else:
            expanded.append(job)
    return expanded


def read_jobs(folder: Path) -> list[SweepJob]:
    """A job's index in the list is its number."""
    jobs = []
    for entry in read_sweep_file(folder).get("jobs", []):
        config = config_from_stored(entry["config"], folder / SWEEP_FILE, "Use another folder.")
        jobs.append(SweepJob(list(map(without_credentials, entry["overrides"])), config))
    return jobs


def read_slurm(folder: Path) -> Slurm | None:
    plain = read_sweep_file(folder).get("slurm")
    return None if plain is None else validate_section(Slurm, "hydra.launcher", plain)


def require_sweep_folder(folder: Path) -> None:
    """It must be a sweep's folder already, or hold nothing under a name that a sweep writes to."""
    is_sweep = bool(read_sweep_file(folder))
    for name in ("gate.md", "gate.xml", "slurm/queue.json"):
        if (folder / name).exists() and not is_sweep:
            raise InputError(
                f"{folder} is no sweep's folder, and a sweep would overwrite its {name}. "
                "Choose another folder with hydra.sweep.dir."
            )


def register_jobs(
    jobs: Sequence[SweepJob], folder: Path, slurm: Slurm | None, may_add: bool
) -> dict[int, SweepJob]:
    """Numbers the jobs and writes sweep.json. A job that is stored already keeps its number."""
    stored = read_jobs(folder)
    for old in {f"{job.config.transforms} {job.config.datasets()}": job for job in stored}.values():
        jobs = [SweepJob(j.overrides, with_stored_defaults(j.config, old.config)) for j in jobs]
    numbers = _match_stored(jobs, stored) if may_add else _match_resumed(jobs, stored, folder)
    numbered = {number: jobs[index] for index, number in numbers.items()}
    new = [job for index, job in enumerate(jobs) if index not in numbers]
    for old, job in itertools.product(stored, [job for job in new if job.config.script.name]):
        if result_changes(old.config, job.config).keys() == {"script.sha256"}:
            raise InputError(
                f"{job.config.script.file} was edited after this sweep began. Choose another "
                f"hydra.sweep.dir, or go on with the jobs' own copies: {command('resume', folder)}"
            )
    for number, job in enumerate(new, start=len(stored)):
        numbered[number] = job
        copy_script(job.config.script, RunFolder(folder / str(number)))
    for job in jobs:
        mark_trusted(code_references(job.config))
    mark_trusted(slurm.code_references if slurm else {})
    all_jobs = (dict(enumerate(stored)) | numbered).values()
    entries = [{"overrides": j.overrides, "config": config_to_stored(j.config)} for j in all_jobs]
    content = {"slurm": slurm and slurm.model_dump(), "jobs": entries}
    write_stored("sweep", folder / SWEEP_FILE, content)
    return dict(sorted(numbered.items()))


def _match_resumed(
    jobs: Sequence[SweepJob], stored: Sequence[SweepJob], folder: Path
) -> dict[int, int]:
    """Data may have moved. Each job compares its content."""
    for old, new in zip(stored, jobs, strict=True):
        if changes := differences(Identity(old.config), Identity(new.config), CONFIG_PARTS):
            raise InputError(
                f"These keys would change the results in {folder}:{listed(changes)}\n"
                "To add jobs, repeat the sweep's command with the new values."
            )
    return {number: number for number in range(len(jobs))}


def _match_stored(jobs: Sequence[SweepJob], stored: Sequence[SweepJob]) -> dict[int, int]:
    """By index in `jobs`, the number of the stored job with the same config, if there is one."""
    numbers: dict[int, int] = {}
    secret_keys = {key for job in [*jobs, *stored] for key in job.config.metadata.secrets}
    # Equal configs first, since jobs may differ only in keys that leave the result alone.
    for values_of in (comparable_values, result_values):
        keys = [_canonical_json(values_of(job.config, secret_keys)) for job in jobs]
        stored_keys = [_canonical_json(values_of(job.config, secret_keys)) for job in stored]
        for index, number in itertools.product(range(len(jobs)), range(len(stored))):
            if keys[index] != stored_keys[number] or index in numbers or number in numbers.values():
                continue
            if not result_changes(stored[number].config, jobs[index].config):
                numbers[index] = number
    return numbers


def _canonical_json(values: dict[str, Any]) -> str:
    """Gives 1 and 1.0 the same text."""
    return json.dumps(json.loads(json.dumps(values), parse_int=float), sort_keys=True)
