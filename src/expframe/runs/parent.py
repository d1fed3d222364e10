"""The run that another was forked from, and what a fork may change."""

from fnmatch import fnmatchcase
from pathlib import Path

from expframe.config.identity import result_changes
from expframe.config.instantiate import GIVEN
from expframe.config.schema import Config
from expframe.config.verb_keys import HOLDOUT
from expframe.errors import InputError
from expframe.runs.folder import CheckpointFile, RunFolder
from expframe.runs.stored_config import read_config
from expframe.utils.terminal import override

_FIRST_STAGES = ("train", "float")
# The step, the optimiser's state or the validation samples would mean something else.
_FIXED_KEYS = (
    *(*HOLDOUT, "*optimizer.amsgrad", "*optimizer.centered"),
    *("train.batch_size", "train.epoch_fraction", "sampler._target_", "sampler.times"),
    *("*optimizer._target_", "train.decay_biases_and_norms", "parameter_groups"),
    *(f"parameter_groups.*.{key}" for key in ("match", "exclude", "dimensions", "frozen", "terms")),
)


def find_checkpoint(path: Path) -> tuple[RunFolder, CheckpointFile]:
    """Of a run's folder the newest, or the checkpoint that `path` names."""
    run = RunFolder(path.parents[1] if path.suffix == ".pt" else path)
    config = read_config(run)
    if config.script.name or config.model["_target_"] == GIVEN:
        raise InputError(
            f"{run.path} was trained from Python, so its config cannot build it. To start from "
            f"its weights, use {override('init.weights', run.path)}"
        )
    kept = [file for file in run.checkpoint_files() if file.stage in _FIRST_STAGES]
    if not (chosen := [file for file in kept if path in (run.path, file.path)]):
        names = "".join(f"\n  {file.path}" for file in kept)
        remedy = f"Choose from:{names}" if kept else "Only a run that has trained can be forked."
        raise InputError(f"There is no checkpoint of training at {path}. {remedy}")
    return run, chosen[-1]


def parent_of(config: Config) -> RunFolder:
    return find_checkpoint(Path(str(config.init.checkpoint)))[0]


def require_forkable(parent: Config, fork: Config) -> None:
    changed = result_changes(parent, fork)
    if fixed := [key for key in changed if any(fnmatchcase(key, k) for k in _FIXED_KEYS)]:
        raise InputError(
            f"A fork goes on with its parent's step, splits and optimiser, so it cannot change "
            f"{', '.join(fixed)}. To take only the weights, start a run with init.weights=RUN."
        )
