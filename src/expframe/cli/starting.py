"""From overrides to a run or a sweep, its closing table and its exit status."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from expframe.cli import tables
from expframe.cli.arguments import Arguments
from expframe.config.compose import Composer
from expframe.config.schema import Config
from expframe.config.sweeps import Slurm
from expframe.errors import GateFailed, InputError, Interrupted, RunFailed, require_extra
from expframe.launch.job import Job, run_job
from expframe.launch.output_dir import create_output_dir
from expframe.launch.preflight import check_before_start
from expframe.redaction import without_credentials
from expframe.runs.lock import locked
from expframe.runs.result import gate_failures
from expframe.sweeps.manifest import SweepJob, register_jobs, require_sweep_folder, with_candidates
from expframe.sweeps.runner import JobOutcome, check_points, run_jobs, write_gate_files


def train(arguments: Arguments) -> None:
    start(arguments.composer, arguments.words, arguments.flags.multirun)


def start(
    composer: Composer, overrides: Sequence[str], is_sweep: bool, study: Path | None = None
) -> None:
    if not (is_sweep or composer.asks_for_sweep(overrides)):
        _start_run(composer, overrides)
    elif settings := composer.search(overrides):
        require_extra("optuna", "hydra/sweeper=optuna")
        from expframe.cli.searching import search

        search(composer, overrides, settings, study)
    else:
        _start_sweep(composer, overrides)


def _start_run(composer: Composer, overrides: Sequence[str]) -> None:
    config = composer.config(overrides)
    with composer.naming_origins(overrides):
        check_before_start(config)
        place = composer.place(overrides, sweep=False)
        if config.benchmark.candidates == 1:
            run(config, create_output_dir(place))
            return
        points = with_candidates([SweepJob([], config)])
        check_points(points, None)
        sweep(points, create_output_dir(place), None, is_one_recipe=True)


def _start_sweep(composer: Composer, overrides: Sequence[str]) -> None:
    points, slurm = with_candidates(points_of(composer, overrides)), composer.slurm(overrides)
    check_points(points, slurm)
    sweep(points, create_output_dir(composer.place(overrides, sweep=True)), slurm)


def points_of(composer: Composer, overrides: Sequence[str]) -> list[SweepJob]:
    jobs = composer.expand(overrides)
    common = set.intersection(*map(set, jobs))
    return [
        SweepJob([without_credentials(o) for o in job if o not in common], composer.config(job))
        for job in jobs
    ]


def run(config: Config, folder: Path) -> None:
    with telling_how_to_resume(folder):
        result = run_job(Job(config, folder))
    if result is None:
        return
    tables.show_result(result)
    if failures := gate_failures(result):
        raise GateFailed(f"The gate failed: {'; '.join(failures)}.")


def sweep(
    points: Sequence[SweepJob],
    folder: Path,
    slurm: Slurm | None,
    may_add: bool = True,
    is_one_recipe: bool = False,
) -> list[JobOutcome]:
    require_sweep_folder(folder)
    with locked(folder), telling_how_to_resume(folder):
        endings = run_jobs(register_jobs(points, folder, slurm, may_add), folder, slurm)
        write_gate_files(endings, folder)
    tables.show_sweep(endings, folder)
    if is_one_recipe and isinstance(mistake := endings[0].error, InputError):
        raise mistake
    conclude(endings)
    return endings


def conclude(endings: Sequence[JobOutcome]) -> None:
    if failed := [str(ending.number) for ending in endings if ending.error]:
        raise RunFailed(f"These jobs failed: {', '.join(failed)}. See run.log in their folders.")
    if failed := [str(ending.number) for ending in endings if ending.failed_gate]:
        raise GateFailed(f"These jobs failed the gate: {', '.join(failed)}.")


@contextmanager
def telling_how_to_resume(folder: Path) -> Iterator[None]:
    try:
        yield
    except Interrupted as interruption:
        interruption.add_note(f"Go on with: expframe resume {folder}")
        raise
