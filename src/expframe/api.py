"""What expframe can do, for Python and the command line alike. The first five are public."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.global_hydra import GlobalHydra

from expframe.config import verb_keys
from expframe.config.catalog import Catalog
from expframe.config.compose import Composer, OutputDir
from expframe.config.identity import with_values
from expframe.config.instantiate import GIVEN
from expframe.config.local_folder import local_config_dirs, trusted_config_dirs
from expframe.config.paths import OUTPUT_DIR, with_output_dir, with_secrets_restored
from expframe.config.resolve import resolve
from expframe.config.schema import Config
from expframe.config.sweeps import Slurm
from expframe.config.trust import code_references, require_trusted
from expframe.errors import GateFailed, InputError, require_extra
from expframe.gate.comparable import require_usable_baseline
from expframe.launch.detached import call_detached
from expframe.launch.job import Job, run_job
from expframe.launch.job_folder import create_output_dir
from expframe.launch.preflight import check_before_start, check_search
from expframe.runs.console import log, log_to_terminal
from expframe.runs.folder import RunFolder
from expframe.runs.identity_file import recorded_config
from expframe.runs.parent import find_checkpoint, require_forkable
from expframe.runs.result import Result, gate_failures
from expframe.runs.stored_config import read_config
from expframe.runs.sweep_file import SWEEP_FILE
from expframe.sweeps import manifest
from expframe.sweeps.manifest import SweepJob, expand_candidates, expand_grid, expand_seeds
from expframe.sweeps.runner import SweepResult, check_jobs, run_grid, run_sweep
from expframe.utils.garbage import import_for_good
from expframe.utils.system import restrict_visible_gpus
from expframe.workflows.load import FinishedRun

if TYPE_CHECKING:
    import torch
    from torch import nn

    from expframe.workflows.loaded import LoadedRun
    from expframe.workflows.stage_arguments import Loss, Optimizers, Schedule

_LOCAL_LAUNCHER = "hydra/launcher=basic"


def compose(*overrides: str, config_dir: str | Path | None = None) -> Config:
    """The checked config that these overrides give on the command line."""
    config = (composer := _composer(config_dir)).config(overrides)
    if OUTPUT_DIR not in str(config):
        return config
    return with_output_dir(config, composer.output_dir(overrides, sweep=False).path)


def run(*overrides: str, config_dir: str | Path | None = None) -> Result:
    """Train or resume as the command line would, and return the content of result.json.

    Where the command would exit with an error, this raises an `ExpframeError`. The run has
    processes of its own, so a `_target_` must be importable: not defined in the calling script.
    Under torchrun or srun, every rank but the first gets an empty result.
    """
    result = _start_run(_composer(config_dir), overrides, from_python=True)
    assert not isinstance(result, SweepResult)
    raise_on_failure(result)
    return result


def sweep(*overrides: str, config_dir: str | Path | None = None) -> list[Result]:
    """As `expframe -m`: each job's result, in their order, with the `overrides` that set it apart.

    If a job fails, or fails its gate, this raises once all the others have run.
    """
    done = call_detached(partial(_sweep_in, _config_dirs(config_dir), overrides))
    raise_on_failure(done)
    return [job.result | Result(overrides=job.overrides) for job in done.outcomes if job.result]


def fit(
    model: "nn.Module",
    train: Any,
    val: Any,
    *overrides: str,
    test: Any = None,
    optimizer: "Optimizers | None" = None,
    schedule: "Schedule | None" = None,
    loss: "Loss | None" = None,
    config_dir: str | Path | None = None,
) -> Result:
    """Train a module on data sets in this process, and return the content of result.json.

    The model is left with its final weights, in evaluation mode. The same call again resumes.
    `val` is None under `data.holdout` or `data.folds`. What is not passed comes from the config.
    """
    from expframe.launch.fitting import fit_here  # these import torch
    from expframe.workflows.given import Given
    from expframe.workflows.stage_arguments import StageArguments

    if not all(isinstance(override, str) for override in overrides):
        raise InputError(f"In {GIVEN}, overrides are texts. Pass an optimiser as optimizer=.")
    if not log.handlers:
        log_to_terminal()
    stage = StageArguments.checked(f"In {GIVEN}", model, optimizer, schedule, loss)
    scored = {split: d for split, d in {"val": val, "test": test}.items() if d is not None}
    implied = ["data.test=true"] if test is not None else []
    given = Given(stage, {"train": train, **scored})
    raise_on_failure(result := fit_here(_composer(config_dir), [*implied, *overrides], given))
    return result


def load(
    run: str | Path,
    *overrides: str,
    device: "torch.device | str | None" = None,
    trust: bool = False,
    config_dir: str | Path | None = None,
) -> "LoadedRun":
    """A finished run's model, ready to predict, with its config, result and history.

    It takes the overrides of `expframe predict`, and `trust` is that command's `--trust`.
    """
    from expframe.workflows.loaded import LoadedRun  # it imports torch

    folder = Path(run).expanduser().resolve()
    is_local = not config_dir and not GlobalHydra.instance().is_initialized()
    config_dirs = trusted_config_dirs(overrides, trust) if is_local else _config_dirs(config_dir)
    finished = FinishedRun(folder, overrides, Catalog(config_dirs), trust, "predict")
    return LoadedRun(finished, RunFolder(folder), device)


def fork(
    path: Path, overrides: Sequence[str], catalog: Catalog, trust: bool, multirun: bool
) -> Result | SweepResult:
    """`path` is a run's folder, or one of its checkpoints."""
    parent, checkpoint = find_checkpoint(path)
    require_trusted(code_references(stored := recorded_config(parent)), parent.path, trust)
    start_over = {"init": {"checkpoint": str(checkpoint.path)}, "benchmark": {}}
    stored = with_secrets_restored(with_values(stored, start_over))
    composer = Composer.from_stored(catalog, stored, overrides)
    for job in expand_grid(composer, overrides):
        require_forkable(stored, job.config)
    return start(composer, overrides, multirun)


def evaluate(
    runs: Sequence[str], overrides: Sequence[str], catalog: Catalog, trust: bool, multirun: bool
) -> Result | SweepResult:
    """Each of `runs` is a folder, or the name of a model that does not train."""
    has_grid = any(override.is_sweep_override() for override in Composer(catalog).parse(overrides))
    if len(runs) == 1:
        return start(*_evaluation_of(runs[0], overrides, catalog, trust), multirun or has_grid)
    jobs: list[SweepJob] = []
    for run in runs:
        composer, own = _evaluation_of(run, overrides, catalog, trust)
        if composer.search(own):
            raise InputError("A search is of one run. Name one, or drop hydra/sweeper.")
        jobs += (SweepJob([run, *job.overrides], job.config) for job in expand_grid(composer, own))
    output_dir = composer.output_dir(own, sweep=True)
    return run_grid(expand_candidates(jobs), output_dir, composer.slurm(own))


def start(composer: Composer, overrides: Sequence[str], multirun: bool) -> Result | SweepResult:
    if multirun or composer.asks_for_sweep(overrides):
        return _start_sweep(composer, overrides)
    return _start_run(composer, overrides, from_python=False)


def raise_on_failure(result: Result | SweepResult) -> None:
    """Failed jobs and gates are returned, not raised, so that a caller can show them first."""
    if isinstance(result, SweepResult):
        if result.error:
            raise result.error
    elif failures := gate_failures(result):
        raise GateFailed(f"The gate failed: {'; '.join(failures)}. See {result['folder']}")


def resume(
    folder: Path, overrides: Sequence[str], composer: Composer, trust: bool
) -> Result | SweepResult:
    if any(override.startswith("benchmark.candidates=") for override in overrides):
        raise InputError("resume adds no seeds. Repeat the command with benchmark.candidates.")
    is_search = (folder / manifest.STUDY_FILE).exists()
    read = (*verb_keys.RESUME, "hydra.launcher", *(["hydra.sweeper"] if is_search else []))
    verb_keys.require_read("resume", composer.keys_of(overrides), read, "Drop that.")
    if is_search:
        require_extra("optuna", "A search")
        from expframe.sweeps.optuna_search import read_command

        composer, stored = read_command(folder, trust)
        if _LOCAL_LAUNCHER in overrides:
            stored = [override for override in stored if not _is_for_launcher(override)]
        return _start_sweep(composer, [*stored, *overrides], folder)

    launcher = [override for override in overrides if _is_for_launcher(override)]
    others = [override for override in overrides if override not in launcher]

    def restore(stored: Config) -> Config:
        require_trusted(code_references(stored), folder, trust)
        config = with_secrets_restored(stored)
        if not others:
            return config
        return Composer.from_stored(composer.catalog, config, others).config(others)

    if (folder / SWEEP_FILE).exists():
        slurm = manifest.read_slurm(folder)
        if slurm is not None and _LOCAL_LAUNCHER not in overrides:
            require_trusted(slurm.code_references, folder, trust)
        jobs = [SweepJob(job.overrides, restore(job.config)) for job in manifest.read_jobs(folder)]
        slurm = _override_slurm(slurm, launcher, composer)
        return run_grid(jobs, OutputDir(folder, dated=False), slurm, is_resume=True)

    if launcher:
        raise InputError(f"{folder} is one run, and a launcher is for sweeps. Drop {launcher[0]}.")
    config = restore(read_config(RunFolder(folder)))
    if config.model["_target_"] == GIVEN:
        raise InputError(f"{folder} is a run of {GIVEN}. To go on, make the same call again.")
    if config.benchmark.first_candidates > 1:
        log.warning("This is one seed of a gate. For the verdict, resume %s.", folder.parent)
    return run_job(Job(config, folder))


def check(composer: Composer, overrides: Sequence[str], show: Callable[..., None]) -> None:
    """Builds everything and reads every sample. `show` gets the scans and a contact sheet."""
    config = composer.config(overrides)
    with composer.adding_error_origin(overrides):
        check_before_start(config)
        config = resolve(config, config.ranks)
        restrict_visible_gpus(config.cuda.devices)
        import_for_good("expframe.workflows.check")
        from expframe.workflows.check import check_experiment

        with tempfile.TemporaryDirectory() as folder:
            config = with_output_dir(config, Path(folder))
            check_experiment(config, partial(require_usable_baseline, config), show)


def run_baseline_seeds(composer: Composer, overrides: Sequence[str]) -> SweepResult:
    # The gate is switched off, so that a gated command's overrides may be given as they are.
    ungated = ["benchmark.file=null", "benchmark.candidates=auto", "benchmark.identical=false"]
    if {"benchmark=performance", "benchmark.mode=performance"} & set(overrides):
        overrides, may_vary = [*overrides, *ungated], {"ranks", "train.batch_size"}
    else:
        overrides, may_vary = [*overrides, "benchmark=none", *ungated], set()
    settings = expand_grid(composer, overrides)
    varied = {override.partition("=")[0] for job in settings for override in job.overrides}
    if varied - may_vary:
        raise InputError(
            f"A baseline is of one recipe, and this sweeps {', '.join(sorted(varied))}. Set the "
            "seeds with benchmark.seeds. Only benchmark=performance sweeps ranks and "
            "train.batch_size."
        )
    jobs: list[SweepJob] = []
    for setting in settings:
        config = _with_first_epoch_evaluated(setting.config)
        jobs += expand_seeds(SweepJob(setting.overrides, config), config.benchmark.seeds)
    return run_grid(jobs, composer.output_dir(overrides, sweep=True), composer.slurm(overrides))


def _evaluation_of(
    run: str, overrides: Sequence[str], catalog: Catalog, trust: bool
) -> tuple[Composer, list[str]]:
    if (path := Path(run).expanduser().resolve()).exists() or run not in catalog.choices("model"):
        finished = FinishedRun(path, overrides, catalog, trust, "eval")
        return finished.composer, finished.evaluation_overrides()
    if catalog.values_under("train", f"model/{run}").get("epochs") != 0:
        raise InputError(f"model={run} must be trained first. Name the folder of its run.")
    composer = Composer(catalog)
    verb_keys.require_read("eval", composer.keys_of(overrides), verb_keys.EVAL, "Drop it.")
    return composer, [f"model={run}", *overrides]


def _composer(config_dir: str | Path | None) -> Composer:
    return Composer(Catalog(_config_dirs(config_dir)))


def _config_dirs(config_dir: str | Path | None) -> Sequence[str | Path]:
    """Within a Hydra program of the user's, the working folder's conf/ is that program's."""
    if config_dir:
        return [config_dir]
    return [] if GlobalHydra.instance().is_initialized() else local_config_dirs()


def _sweep_in(config_dirs: Sequence[str | Path], overrides: Sequence[str]) -> SweepResult:
    sys.argv[1:] = ["-m", *overrides]  # for the jobs' provenance
    return _start_sweep(Composer(Catalog(config_dirs)), overrides)


def _start_run(
    composer: Composer, overrides: Sequence[str], from_python: bool
) -> Result | SweepResult:
    config = composer.config(overrides)
    with composer.adding_error_origin(overrides):
        if from_python and config.benchmark.first_candidates > 1:
            raise InputError("benchmark.candidates makes a sweep. Use expframe.sweep for it.")
        check_before_start(config)
        output_dir = composer.output_dir(overrides, sweep=False)
        if from_python:
            command = [*sys.argv[:1], "expframe.run", *overrides]
            job = Job(config, create_output_dir(output_dir), command=command)
            return call_detached(partial(run_job, job))
        if config.benchmark.first_candidates == 1:
            return run_job(Job(config, create_output_dir(output_dir)))
        sweep = run_grid(expand_candidates([SweepJob([], config)]), output_dir, slurm=None)
        if isinstance(error := sweep.outcomes[0].error, InputError):
            raise error  # a mistake in the one recipe exits as it would in a single run
    return sweep


def _start_sweep(
    composer: Composer, overrides: Sequence[str], folder: Path | None = None
) -> SweepResult:
    slurm, output_dir = composer.slurm(overrides), composer.output_dir(overrides, sweep=True)
    if (settings := composer.search(overrides)) is None:
        return run_grid(expand_candidates(expand_grid(composer, overrides)), output_dir, slurm)
    require_extra("optuna", "hydra/sweeper=optuna")
    from expframe.sweeps.optuna_search import OptunaSearch

    search = OptunaSearch(composer, overrides, settings)
    check_jobs(jobs := search.boundary_jobs(), slurm)
    if not (output_dir.path if folder is None else folder).joinpath(manifest.STUDY_FILE).exists():
        check_search([job.config for job in jobs], settings.metric)
    if folder is not None:  # a search that resumes may have been moved
        output_dir = OutputDir(folder, dated=False)
    sweep = run_sweep(search.next_jobs, output_dir, slurm)
    search.record_best(sweep)
    return sweep


def _override_slurm(stored: Slurm | None, overrides: list[str], composer: Composer) -> Slurm | None:
    if not overrides:
        return stored
    if stored is None:
        return composer.slurm(overrides)
    if (given := composer.slurm(["hydra/launcher=slurm", *overrides])) is None:
        return None
    keys = (o.partition("=")[0].split(".")[2] for o in overrides if "hydra.launcher." in o)
    return stored.model_copy(update={key: getattr(given, key) for key in keys})


def _is_for_launcher(override: str) -> bool:
    return override.lstrip("+").startswith(("hydra/launcher=", "hydra.launcher."))


def _with_first_epoch_evaluated(config: Config) -> Config:
    """Lets one baseline serve benchmark=epoch_accuracy too."""
    every, listed = config.eval.every_epochs, config.eval.epochs
    if every == 1 and not listed:
        return config
    max_epochs = config.train.epochs or config.train.max_steps or 0
    epochs = listed or (range(every, max_epochs + 1, every) if every else [])
    return with_values(config, {"eval.epochs": sorted({1, *epochs})})
