"""A fork's first state: its parent's checkpoint, fitted to the fork's own config."""

import logging
import math
from pathlib import Path
from typing import Any

from expframe.config.identity import result_changes
from expframe.config.verb_keys import MODEL, is_read
from expframe.engine import checkpoint_files
from expframe.engine.progress import Progress
from expframe.engine.runtime import Runtime
from expframe.engine.stage import Stage
from expframe.errors import InputError
from expframe.runs.identity_file import recorded_config
from expframe.runs.parent import find_checkpoint, require_forkable
from expframe.runs.result import Parent, Result
from expframe.utils.nested import is_under
from expframe.workflows.parts import Parts

log = logging.getLogger(__name__)

# With others, the parent's best weights would keep a score that is not theirs.
_SCORING_KEYS = (*MODEL, "metrics", "data.eval", "train.monitor", "train.ema", "train.precision")


def read_parent(stage: Stage, parts: Parts, runtime: Runtime) -> dict[str, Any]:
    config = parts.config
    run, file = find_checkpoint(Path(str(config.init.checkpoint)))
    if not checkpoint_files.is_sound(file):
        raise InputError(f"{file.path} is damaged: its checksum is wrong. Fork from another.")
    checkpoint, parent = checkpoint_files.read(file.path), recorded_config(run)
    require_forkable(parent, config)
    progress, sizes = checkpoint["progress"], parts.splits.sizes()
    changed = result_changes(parent, config)
    if any(is_read(key, _SCORING_KEYS) for key in changed) or config.data.accept_change:
        progress.update(scores=[], best_metrics={}, best_step=0)
        checkpoint["best"] = {}
    _require_steps_left(stage, progress, run.path)
    _reopen_epoch(progress, stage.batches.steps_per_epoch, parts.batch_size)

    _take_hyperparameters(checkpoint["optimizer"], stage, file.path)
    terms = stage.objective.loss.state_dict()
    checkpoint["loss"] = {name: checkpoint["loss"].get(name, new) for name, new in terms.items()}
    checkpoint["ema"] = checkpoint["ema"] or checkpoint["model"]
    checkpoint["sizes"] = {split: checkpoint["sizes"].get(split, n) for split, n in sizes.items()}
    checkpoint["callbacks"] = {
        name: state
        for name, state in checkpoint["callbacks"].items()
        if not any(is_under(key, f"callbacks.{name}") for key in changed)
    }
    origin = Parent(id=run.read_result().get("id"), checkpoint=str(file.path), step=file.step)
    runtime.result_writer.record(Result(parent=origin))
    log.info("Forking after step %d, from %s", file.step, file.path)
    return checkpoint


def _require_steps_left(stage: Stage, progress: dict[str, Any], run: Path) -> None:
    if (step := progress["step"]) >= stage.steps:
        epochs = math.ceil(step / stage.batches.steps_per_epoch)
        raise InputError(
            f"{run} is at step {step}, in epoch {epochs}, and the fork would end at {stage.steps}. "
            "Raise train.epochs or train.max_steps, or name an earlier checkpoint."
        )
    if stage.patience and Progress(**progress).evaluations_since_best >= stage.patience:
        raise InputError(f"{run} has run out of patience. Raise train.patience, or set it to null.")


def _reopen_epoch(progress: dict[str, Any], steps_per_epoch: int, batch_size: int) -> None:
    """A parent that `train.max_steps` ended in mid-epoch has closed that epoch's entry."""
    history, steps = progress["history"], progress["step"] % steps_per_epoch
    if steps and history and history[-1]["step"] == progress["step"]:
        terms, samples = history.pop()["terms"], steps * batch_size
        sums = {name: mean * samples for name, mean in terms.items()}
        progress.update(epoch_sums=sums, epoch_samples=samples if sums else 0)
        if not history:
            progress["first_epoch_sha256"] = None


def _take_hyperparameters(stored: dict[str, Any], stage: Stage, file: Path) -> None:
    """The moments are the parent's, and the rates, decays and betas the fork's."""
    old, new = stored["param_groups"], stage.optimization.optimizer.param_groups
    if [len(group["params"]) for group in old] != [len(group["params"]) for group in new]:
        raise InputError(
            f"The fork's parameters fall into other groups than those of {file}, so the "
            "optimiser's state does not fit. Undo the change to the model, the loss or "
            "parameter_groups, or take only the weights with init.weights=RUN."
        )
    stored["param_groups"] = [b | {"params": a["params"]} for a, b in zip(old, new, strict=True)]
