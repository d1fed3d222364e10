"""A sweep: numbered jobs, each a run with its own process, folder and ranks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from expframe.config.compose import OutputDir
from expframe.config.identity import with_values
from expframe.config.resolve import resolve
from expframe.config.schema import Config
from expframe.config.sweeps import Slurm
from expframe.errors import ExpframeError, GateFailed, InputError, Interrupted, RunFailed
from expframe.gate.summaries import write_summaries
from expframe.launch.cluster import has_external_launcher
from expframe.launch.finished import require_current
from expframe.launch.job import judge_runs
from expframe.launch.job_folder import create_output_dir, locked_with_resume_hint
from expframe.launch.preflight import check_before_start, check_components
from expframe.launch.process import StopSignals
from expframe.runs.console import log
from expframe.runs.folder import RunFolder
from expframe.runs.result import Result, Verdict, gate_failures
from expframe.sweeps.live_table import LiveTable
from expframe.sweeps.local import run_locally
from expframe.sweeps.manifest import SweepJob, register_jobs, require_sweep_folder
from expframe.sweeps.slurm import SlurmQueue, check_for_slurm


@dataclass(frozen=True)
class JobOutcome:
    number: int
    overrides: list[str]
    result: Result  # empty if the job failed
    error: ExpframeError | None
    is_gated: bool


@dataclass
class SweepResult:
    folder: Path
    outcomes: list[JobOutcome]
    error: ExpframeError | None  # what the command ends with, once it has shown the outcomes
    best: tuple[JobOutcome, str] | None = None  # a search's best trial, and the metric's name


JobSource = Callable[[Path, Sequence[JobOutcome]], Sequence[SweepJob]]
"""From the sweep's folder and the outcomes so far, the next jobs to run. No jobs ends the sweep."""


def check_jobs(jobs: Sequence[SweepJob], slurm: Slurm | None) -> None:
    if has_external_launcher():
        raise InputError(
            "A sweep, like benchmark.candidates, starts its own ranks. "
            "Run it without torchrun or srun."
        )
    for job in jobs:
        check_before_start(job.config)
        resolve(job.config, job.config.ranks)
        if slurm is not None:
            check_for_slurm(job.config, slurm)
    check_components([job.config for job in jobs])


def run_grid(
    jobs: Sequence[SweepJob], output_dir: OutputDir, slurm: Slurm | None, is_resume: bool = False
) -> SweepResult:
    """A grid is a source that gives all its jobs at once."""
    if slurm or not is_resume:  # when resuming here, finished jobs no longer need their data
        check_jobs(jobs, slurm)
    return run_sweep(lambda _, done: [] if done else jobs, output_dir, slurm, may_add=not is_resume)


def run_sweep(
    next_jobs: JobSource, output_dir: OutputDir, slurm: Slurm | None, may_add: bool = True
) -> SweepResult:
    """A failed job is reported at once, and the others go on."""
    folder = create_output_dir(output_dir)
    require_sweep_folder(folder)
    outcomes: list[JobOutcome] = []
    with locked_with_resume_hint(folder):
        while batch := next_jobs(folder, outcomes):
            jobs = register_jobs(batch, folder, slurm, may_add)
            outcomes += _judge_jobs(jobs, _run_jobs(jobs, folder, slurm), folder, slurm)
        outcomes.sort(key=lambda outcome: outcome.number)
        _write_gate_files(outcomes, folder)
    error: ExpframeError | None = None
    if failed := [str(outcome.number) for outcome in outcomes if outcome.error]:
        error = RunFailed(f"These jobs failed: {', '.join(failed)}. See run.log in their folders.")
    elif failed := [str(outcome.number) for outcome in outcomes if gate_failures(outcome.result)]:
        error = GateFailed(f"These jobs failed the gate: {', '.join(failed)}.")
    return SweepResult(folder, outcomes, error)


def _run_jobs(
    jobs: Mapping[int, SweepJob], folder: Path, slurm: Slurm | None
) -> dict[int, ExpframeError | None]:
    configs = {number: job.config for number, job in jobs.items()}
    labels = {number: " ".join(job.overrides) for number, job in jobs.items()}
    runs = {RunFolder(folder / str(number)): config for number, config in configs.items()}
    finished = {run: config for run, config in runs.items() if _is_completed(run)}
    require_current(finished, in_sweep=True)
    errors = {}
    with StopSignals() as stop, closing(LiveTable(labels, folder)) as table:
        if slurm is None:
            ended = run_locally(configs, folder, table, stop)
        else:
            ended = SlurmQueue(configs, folder, slurm, table).run(stop)
        for number, error in ended:
            errors[number] = error
            table.mark_ended(number, error)
        if stop.received:
            raise Interrupted(stop.received)
    return errors


def _run_seeds(slurm: Slurm | None, configs: Mapping[int, Config], parent: Path) -> None:
    """A gate's further seeds run where the sweep's jobs do."""
    jobs = {seed: SweepJob([f"seed={seed}"], config) for seed, config in configs.items()}
    for error in filter(None, _run_jobs(jobs, parent, slurm).values()):
        raise error


def _is_completed(run: RunFolder) -> bool:
    with suppress(InputError):  # a damaged folder fails its own job, and no other
        return run.is_completed()
    return False


def _judge_jobs(
    jobs: Mapping[int, SweepJob],
    errors: dict[int, ExpframeError | None],
    folder: Path,
    slurm: Slurm | None,
) -> Iterator[JobOutcome]:
    """The candidate seeds of one recipe are judged together, and any other job alone."""
    groups: dict[str | int, list[int]] = defaultdict(list)
    for number, job in jobs.items():
        if job.config.benchmark.first_candidates > 1:
            groups[with_values(job.config, {"seed": 0}).model_dump_json()].append(number)
        else:
            groups[number].append(number)
    for numbers in groups.values():
        config, completed = jobs[numbers[0]].config, [n for n in numbers if not errors[n]]
        folders = [RunFolder(folder / str(number)) for number in completed]
        try:
            judged = judge_runs(folders, config, completed == numbers, partial(_run_seeds, slurm))
            results = dict(zip(completed, judged, strict=True))
        except (InputError, RunFailed) as error:
            log.error("Job %d has no verdict: %s", numbers[0], error)
            results, errors = {}, errors | dict.fromkeys(numbers, error)
        is_gated = bool(config.benchmark.file)
        for n in numbers:
            yield JobOutcome(n, jobs[n].overrides, results.get(n, {}), errors[n], is_gated)


def _write_gate_files(outcomes: Sequence[JobOutcome], folder: Path) -> None:
    """The sweep's gate.xml and gate.md. A verdict that several seeds share is listed once."""
    entries: dict[str, Verdict | str] = {}
    for outcome in outcomes:
        name = " ".join([f"job {outcome.number}", *outcome.overrides])
        verdict = outcome.result.get("gate")
        if outcome.error and outcome.is_gated:
            entries[name] = str(outcome.error)
        elif verdict and not any(verdict is entry for entry in entries.values()):
            entries[name] = verdict
    if entries:
        write_summaries(folder, entries)
