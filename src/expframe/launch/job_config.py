"""What a job's config takes from its baseline, and which changes a stored run refuses."""

import logging

from expframe.config.identity import result_changes, with_values
from expframe.config.paths import data_paths
from expframe.config.schema import Config
from expframe.errors import InputError
from expframe.gate.baseline import Baseline
from expframe.runs.folder import RunFolder
from expframe.utils.nested import flatten

log = logging.getLogger(__name__)


def as_in_baseline(config: Config, stored: Config | None, may_drop_ranks: bool) -> Config:
    """A gate of accuracy takes the baseline's shards and threads, so that only the code differs."""
    if config.benchmark.file is None or config.benchmark.mode == "performance":
        return config
    baseline, own = Baseline.read(config.benchmark.file), flatten(config.plain())
    taken = {
        key: flatten(stored.plain())[key] if stored else value
        for key in ("train.shards", "train.threads")
        if own[key] == "auto" and isinstance(value := baseline.setting(key), int)
    }
    shards, together = taken.get("train.shards", config.ranks), config.parallel.ranks_per_replica
    if shards % (replicas := max(config.ranks // together, 1)) and may_drop_ranks:
        taken["ranks"] = together * max(n for n in range(1, replicas) if shards % n == 0)
        log.warning(
            "%d ranks cannot share the baseline's train.shards=%d, so the gate runs on %d. To gate "
            "on all, write the baseline with train.shards=%d.",
            *(config.ranks, shards, taken["ranks"], replicas),
        )
    return with_values(config, taken)


def require_same_result(stored: Config, config: Config, folder: RunFolder) -> None:
    changes = result_changes(stored, config)
    if not folder.is_completed():  # data may move: the ranks compare its fingerprint
        for key in data_paths(config):
            changes.pop(key, None)
    if not changes:
        return
    lines = [f"  {key}: {old} -> {new}" for key, (old, new) in changes.items()]
    remedy = "Restore these values to resume it, or choose another folder with hydra.run.dir."
    if changes.keys() & {"train.epochs", "train.max_steps"}:
        remedy += (
            "\nA run cannot change its length, because its schedule was laid out for it. To train "
            f"on from a finished run, start a new one with init.weights={folder.path}"
        )
    if "script.sha256" in changes:
        remedy += (
            f"\n{config.script.file} was edited. `expframe resume {folder.path}` goes on with the "
            "run's own copy."
        )
    heading = f"{folder.path} holds a run whose result these keys would change:"
    raise InputError("\n".join([heading, *lines, remedy]))
