"""What to type in place of Hydra's launcher plugins, since expframe starts its jobs itself."""

from collections.abc import Sequence

from expframe.config.sweeps import Slurm
from expframe.errors import InputError

_PREFIX = "hydra.launcher."
_SLURM_KEYS_BY_OTHER_MEANS = {"tasks_per_node": "ranks, which counts over all nodes"}


def foreign_launcher_error(choice: str, overrides: Sequence[str]) -> InputError:
    pairs = (override.lstrip("+").partition("=") for override in overrides)
    given = {key.removeprefix(_PREFIX): value for key, _, value in pairs if key.startswith(_PREFIX)}
    if "slurm" in choice:
        kept = [f"{_PREFIX}{key}={v}" for key, v in given.items() if key in Slurm.model_fields]
        remedy = f"This does the same: -m {' '.join(['hydra/launcher=slurm', *kept])}"
        for key in sorted(given.keys() - Slurm.model_fields.keys()):
            usual = f"+{_PREFIX}additional_parameters, with the long name of sbatch's option"
            remedy += f"\nFor {key}, set {_SLURM_KEYS_BY_OTHER_MEANS.get(key, usual)}."
    else:
        jobs = given.get("n_jobs", "")
        count = f"launch.jobs={jobs}" if jobs.isdigit() else "launch.jobs=auto train.threads=1"
        remedy = f"Drop it and its keys. This runs jobs side by side on this machine: -m {count}"
    return InputError(f"hydra/launcher={choice} is Hydra's plugin, and is not needed. {remedy}")
