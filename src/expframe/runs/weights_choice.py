"""Which file `init.weights` stands for, when it names a run's folder."""

from pathlib import Path

from expframe.config.schema import Config
from expframe.errors import InputError
from expframe.runs.folder import RunFolder


def chosen_weights_file(config: Config) -> Path:
    """In a run that only evaluates, `eval.weights` chooses among those of the earlier run."""
    if not (path := Path(str(config.init.weights))).is_dir():
        return path
    folder, wanted = RunFolder(path), config.eval.weights
    if config.train.epochs != 0 or wanted == "auto":
        return folder.weights_file
    result = folder.read_result()
    kept = "best" if result.get("scored_weights", "").startswith("best") else "last"
    if wanted == kept and result:
        return folder.weights_file
    best_file = folder.best_weights_file(next(reversed(result.get("stages", {})), "train"))
    if wanted == "best" and best_file.exists():
        return best_file
    raise InputError(
        f"{path} has not kept its {wanted} weights. Drop eval.weights.", "eval.weights"
    )


def run_of(weights_file: Path) -> RunFolder | None:
    """The run that wrote the file, if it still lies in that run's folder."""
    is_best = weights_file.parent.name == "checkpoints"
    folder = RunFolder(weights_file.parents[is_best])
    return (
        folder
        if folder.config_file.exists() and (is_best or weights_file == folder.weights_file)
        else None
    )
