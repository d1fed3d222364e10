"""A fork's first state: its parent's checkpoint, fitted to the fork's own config."""

import logging
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from expframe.config.identity import result_changes, result_values
from expframe.config.paths import with_output_dir, with_secrets_restored
from expframe.config.schema import Config
from expframe.config.verb_keys import MODEL, is_read
from expframe.data.leaks import require_unseen_by_weights
from expframe.engine import checkpoint_files
from expframe.engine.progress import Progress
from expframe.engine.runtime import Runtime
from expframe.engine.stage import Stage
from expframe.engine.weights import model_sha256
from expframe.errors import InputError
from expframe.runs.folder import CheckpointFile, RunFolder
from expframe.runs.identity import part_of_key
from expframe.runs.identity_file import read_identity, recorded_config
from expframe.runs.parent import find_checkpoint, require_forkable
from expframe.runs.result import Parent, Result
from expframe.utils.digests import digest_of
from expframe.utils.nested import is_under
from expframe.utils.seeding import seed_all
from expframe.workflows.model import build_network, without_download
from expframe.workflows.parts import Parts
from expframe.workflows.samples_file import read_history

log = logging.getLogger(__name__)

# With others, the parent's best weights would keep a score that is not theirs.
_SCORING_KEYS = (*MODEL, "metrics", "data.eval", "train.monitor", "train.ema", "train.precision")


def read_parent(stage: Stage, parts: Parts, runtime: Runtime) -> dict[str, Any]:
    config = parts.config
    run, file = find_checkpoint(Path(str(config.init.checkpoint)))
    if not checkpoint_files.is_sound(file):
        raise InputError(f"{file.path} is damaged: its checksum is wrong. Fork from another.")
    checkpoint = checkpoint_files.read(file.path)
    parent = with_output_dir(with_secrets_restored(recorded_config(run)), runtime.folder.path)
    require_forkable(parent, config)
    progress, sizes = checkpoint["progress"], parts.splits.sizes()
    changed = result_changes(parent, config)
    if keys := [key for key in changed if is_under(key, "model")]:
        _require_same_tensors(parent, parts, keys)
    if not config.data.overfit:
        history = read_history(run, parts.splits.history.rules)
        require_unseen_by_weights(replace(parts.splits, history=history), str(run.path))
    if any(is_read(key, _SCORING_KEYS) for key in changed) or config.data.accept_change:
        progress.update(scores=[], best_metrics={}, best_step=0)
        checkpoint["best"] = {}
    _require_steps_left(stage, progress, run.path)
    _reopen_epoch(progress, stage.batches.steps_per_epoch, parts.batch_size)

    _take_hyperparameters(checkpoint["optimizer"], stage, file.path)
    # A term with other arguments starts afresh, since it may hold them as tensors.
    renewed = {
        key.split(".")[1] for key in changed if re.fullmatch(r"loss\.[^.]+\.(?!weight$).+", key)
    }
    kept = {name: t for name, t in checkpoint["loss"].items() if name.split(".")[0] not in renewed}
    checkpoint["loss"] = {
        n: kept.get(n, new) for n, new in stage.objective.loss.state_dict().items()
    }
    checkpoint["ema"] = checkpoint["ema"] or checkpoint["model"]
    checkpoint["sizes"] = {split: checkpoint["sizes"].get(split, n) for split, n in sizes.items()}
    checkpoint["callbacks"] = {
        name: state
        for name, state in checkpoint["callbacks"].items()
        if not any(is_under(key, f"callbacks.{name}") for key in changed)
    }
    runtime.result_writer.record(Result(parent=_describe_parent(run, file, config.seed)))
    log.info("Forking after step %d, from %s", file.step, file.path)
    return checkpoint


def _describe_parent(run: RunFolder, file: CheckpointFile, seed: int) -> Parent:
    result, identity, config = run.read_result(), read_identity(run), recorded_config(run)
    values = result_values(config).items()
    recipe = {k: v for k, v in values if part_of_key(k, config) == "recipe" and k != "data.fold"}
    recipe["init.checkpoint"] = earlier["setting"] if (earlier := result.get("parent")) else None
    code = sorted(file.digest for file in identity.code.values())
    setting = digest_of(recipe, code, identity.initial_weights, identity.accepted_changes)[:8]
    branch = "" if seed == config.seed else f", seed {config.seed}"
    return Parent(
        id=result.get("id"),
        checkpoint=str(file.path),
        step=file.step,
        setting=f"step {file.step} of {setting}{branch}",
    )


def _require_same_tensors(parent: Config, parts: Parts, keys: list[str]) -> None:
    """The parent's tensors would replace whatever these keys do to a new model's."""
    hashes = set()
    for config in (parent, parts.config):
        seed_all(parts.config.seed, "model")
        config = without_download(config)
        hashes.add(model_sha256(build_network(config, parts.group, parts.splits.facts)))
    if len(hashes) > 1 or "model.pretrained" in keys:
        raise InputError(
            f"{', '.join(keys)} would change the model's tensors, and a fork takes its parent's. "
            "To take those that fit, start a run with init.weights=RUN and init.fresh."
        )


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
