"""`expframe resume`, for a run, a sweep or a search."""

from collections.abc import Sequence
from pathlib import Path

from expframe.cli.arguments import Arguments
from expframe.cli.starting import run, start, sweep
from expframe.config.catalog import Catalog
from expframe.config.compose import Composer
from expframe.config.paths import restored
from expframe.config.schema import Config
from expframe.config.sweeps import Slurm
from expframe.config.trust import code_references
from expframe.errors import InputError, require_extra
from expframe.runs.console import log
from expframe.runs.folder import RunFolder
from expframe.runs.stored_config import read_config
from expframe.sweeps.manifest import STUDY_FILE, SWEEP_FILE, SweepJob, stored_points, stored_slurm
from expframe.sweeps.runner import check_points

_LOCAL = "hydra/launcher=basic"


def resume(arguments: Arguments) -> None:
    folder, words = arguments.operand("resume DIR [overrides]")
    if any(word.startswith("benchmark.candidates=") for word in words):
        raise InputError("resume adds no seeds. Repeat the command with benchmark.candidates.")
    if (folder / STUDY_FILE).exists():
        _resume_search(arguments, folder, words)
    elif (folder / SWEEP_FILE).exists():
        _resume_sweep(arguments, folder, words)
    elif launching := list(filter(_is_for_launcher, words)):
        raise InputError(f"{folder} is one run, and a launcher is for sweeps. Drop {launching[0]}.")
    else:
        config = _amended(arguments, folder, read_config(RunFolder(folder)), words)
        if config.benchmark.candidates > 1:
            log.warning("This is one seed of a gate. For the verdict, resume %s.", folder.parent)
        run(config, folder)


def _resume_search(arguments: Arguments, folder: Path, words: Sequence[str]) -> None:
    require_extra("optuna", "A search")
    from expframe.sweeps.optuna_search import stored_command

    command = stored_command(folder)
    arguments.require_trusted(command.code_references, folder)
    for point in stored_points(folder):
        arguments.require_trusted(code_references(point.config), folder)
    composer = Composer(Catalog(command.config_dirs), command.config_name)
    kept = [o for o in command.overrides if not (_LOCAL in words and _is_for_launcher(o))]
    start(composer, [*kept, *words], is_sweep=True, study=folder)


def _resume_sweep(arguments: Arguments, folder: Path, words: Sequence[str]) -> None:
    slurm, overrides = stored_slurm(folder), [word for word in words if not _is_for_launcher(word)]
    if slurm is not None and _LOCAL not in words:
        arguments.require_trusted(slurm.code_references, folder)
    points = [
        SweepJob(point.overrides, _amended(arguments, folder, point.config, overrides))
        for point in stored_points(folder)
    ]
    if slurm := _amended_slurm(slurm, list(filter(_is_for_launcher, words)), arguments.composer):
        check_points(points, slurm)
    sweep(points, folder, slurm, may_add=False)


def _amended(
    arguments: Arguments, folder: Path, stored: Config, overrides: Sequence[str]
) -> Config:
    arguments.require_trusted(code_references(stored), folder)
    stored = restored(stored)
    if not overrides:
        return stored
    return Composer.from_stored(arguments.composer.catalog, stored, overrides).config(overrides)


def _amended_slurm(
    stored: Slurm | None, overrides: Sequence[str], composer: Composer
) -> Slurm | None:
    if not overrides:
        return stored
    given = composer.slurm([*["hydra/launcher=slurm"] * (stored is not None), *overrides])
    if given is None or stored is None:
        return given
    keys = (o.partition("=")[0].split(".") for o in overrides if "hydra.launcher." in o)
    return stored.model_copy(update={key[2]: getattr(given, key[2]) for key in keys})


def _is_for_launcher(override: str) -> bool:
    return override.lstrip("+").startswith(("hydra/launcher=", "hydra.launcher."))
