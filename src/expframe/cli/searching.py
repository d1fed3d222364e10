"""`hydra/sweeper=optuna`: rounds of proposed trials, each run as jobs of one sweep."""

from collections.abc import Sequence
from pathlib import Path

from expframe.cli import tables
from expframe.cli.starting import conclude, telling_how_to_resume
from expframe.config.compose import Composer
from expframe.config.identity import result_changes
from expframe.config.sweeps import Search
from expframe.errors import InputError, RunFailed
from expframe.launch.output_dir import create_output_dir
from expframe.redaction import without_credentials
from expframe.runs.lock import locked
from expframe.sweeps.manifest import SweepJob, register_jobs, require_sweep_folder, stored_points
from expframe.sweeps.optuna_search import Command, Study, Trial, overrides_of
from expframe.sweeps.runner import JobOutcome, check_points, run_jobs, write_gate_files

_HOPELESS_TRIALS = 5


def search(
    composer: Composer, overrides: Sequence[str], settings: Search, folder: Path | None = None
) -> None:
    space, fixed = composer.space(overrides)
    slurm, place = composer.slurm(overrides), composer.place(overrides, sweep=True)
    stored_overrides = list(map(without_credentials, overrides))
    command = Command(stored_overrides, composer.catalog.config_dirs, composer.config_name)

    def point_of(trial: Trial) -> SweepJob:
        return SweepJob(overrides_of(trial), composer.config([*fixed, *overrides_of(trial)]))

    corners = [point_of(t) for t in Study(place.path, command, settings, space).corners()]
    if corners[0].config.benchmark.candidates > 1:
        raise InputError("A trial is one run. Drop benchmark.candidates.")
    check_points(corners, slurm)
    folder = folder or create_output_dir(place)
    require_sweep_folder(folder)
    with locked(folder), telling_how_to_resume(folder):
        study = Study(folder, command, settings, space)
        points = [point_of(trial) for trial in study.trials]
        _require_unchanged(points, folder)
        endings: dict[tuple[str, ...], JobOutcome] = {}  # a trial may repeat an earlier one
        while True:
            study.save()
            new = {tuple(p.overrides): p for p in points if tuple(p.overrides) not in endings}
            if new:
                jobs = register_jobs(list(new.values()), folder, slurm, may_add=True)
                endings |= {tuple(e.point.overrides): e for e in run_jobs(jobs, folder, slurm)}
            results = [endings[tuple(point.overrides)].result for point in points]
            if len(points) >= settings.n_trials or (
                results[_HOPELESS_TRIALS:] and not any(results)
            ):
                break
            study.propose(results)
            points += [point_of(trial) for trial in study.trials[len(points) :]]

    ordered = sorted(endings.values(), key=lambda ending: ending.number)
    write_gate_files(ordered, folder)
    tables.show_sweep(ordered, folder)
    if not (completed := [ending for ending in ordered if ending.result]):
        raise RunFailed("Every trial failed. See run.log in their folders.")
    best = max(completed, key=lambda ending: study.score(ending.result) or 0)
    name = study.metric_of(best.result)
    print(f"Best: job {best.number}, {name} {best.result['metrics'][name]:.4f}, {best.name}")
    conclude(ordered)


def _require_unchanged(points: Sequence[SweepJob], folder: Path) -> None:
    """Later trials are composed when they are proposed, so the configs must still be the same."""
    stored = {tuple(point.overrides): point.config for point in stored_points(folder)}
    for point in points:
        if changes := result_changes(
            stored.get(tuple(point.overrides), point.config), point.config
        ):
            raise InputError(
                f"These keys have changed since the search in {folder} began: "
                f"{', '.join(changes)}. Restore them, or choose another hydra.sweep.dir."
            )
