"""What a run's code, data and weights are today, and whether it may go on with them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from expframe.config.instantiate import GIVEN
from expframe.config.paths import require_roots, with_output_dir
from expframe.config.resolve import resolve
from expframe.config.schema import Config
from expframe.config.secrets import require_secrets_given
from expframe.distributed.group import Group
from expframe.engine.runtime import Runtime
from expframe.engine.stage import Inputs
from expframe.engine.weights import weights_sha256
from expframe.errors import InputError
from expframe.runs.folder import RunFolder
from expframe.runs.identity import Identity, differences, listed
from expframe.runs.identity_file import (
    initial_weights_digest,
    libraries_today,
    read_identity,
    record_accepted_changes,
    record_code,
    recorded_config,
    recorded_split_rules,
)
from expframe.utils.user_code import code_today, imported_code
from expframe.workflows.datasets import FirstStart
from expframe.workflows.parts import build_splits_and_weights
from expframe.workflows.weight_files import read_weights

log = logging.getLogger(__name__)

SCRIPT_PREFIX = "the config's "
"""For the splits that a script is given. Its stages may bring their own."""


def has_scripts_data(run: Identity) -> bool:
    """Whether the last stage of a script had other data than the config's."""
    return any(run.data.get(SCRIPT_PREFIX + split, own) != own for split, own in run.data.items())


def first_start_of(folder: RunFolder) -> FirstStart:
    return FirstStart(
        {"images": folder.read_result().get("images", {})}, recorded_split_rules(folder)
    )


def verify_code(runtime: Runtime, config: Config) -> None:
    """Refuses to go on from a checkpoint with other code, and records the code."""

    def verify() -> bool:
        recorded = read_identity(folder := runtime.folder)
        updates = differences(recorded, Identity(libraries=libraries_today()))
        if updates and config.benchmark.file:
            raise InputError(
                f"This was updated since {folder.path} began:{listed(updates)}\nA verdict would be "
                "about neither version. Start the gate in another folder."
            )
        today = code_today(recorded.code)
        edits = differences(recorded, Identity(code=today))
        if edits and not config.code.accept_change:
            raise InputError(
                f"This was edited since {folder.path} began:{listed(edits)}\nRestore it, or start "
                "in another folder. To go on with the edit, as after mending a bug, add "
                "code.accept_change=true."
            )
        if edits:
            log.warning("The run goes on with edits, so it is no longer exact:%s", listed(edits))
            record_accepted_changes(folder, [Path(edit.name).name for edit in edits])
        record_code(folder, today)
        return not edits and not recorded.accepted_changes

    runtime.is_exact &= runtime.group.broadcast_from_main(verify)


@dataclass(frozen=True)
class StageInputs(Inputs):
    identity: Identity
    sizes: dict[str, int]
    accept_change: bool

    def record(self, runtime: Runtime) -> dict[str, Any]:
        record_code(runtime.folder, imported_code())  # a module may be imported on its first use
        hashes = {"data": dict(self.identity.fingerprints), "contents": dict(self.identity.data)}
        return hashes | {"sizes": self.sizes}

    def verify(self, checkpoint: Mapping[str, Any], runtime: Runtime) -> bool:
        before = Identity(data=checkpoint["contents"], fingerprints=checkpoint["data"])
        if not (changes := differences(before, self.identity)):
            return True
        splits = ", ".join(change.name for change in changes)
        problem = f"The data ({splits}) is not what {runtime.folder.path} began with."
        if checkpoint["sizes"] != self.sizes:
            remedy = "Samples can be replaced, but to add or remove some, start in another folder."
        elif not self.accept_change:
            remedy = "If you replaced samples on purpose, add data.accept_change=true."
        else:
            log.warning("%s The run is no longer exact.", problem)
            if runtime.group.is_main:
                record_accepted_changes(runtime.folder, list(map(str, changes)))
            return False
        raise InputError(f"{problem} Point dataset.root at the same data. {remedy}")


class DataToday:
    """The data of finished runs. The jobs of a sweep mostly share theirs, which is built once."""

    def __init__(self) -> None:
        self._known: dict[str, Identity] = {}

    def of(self, folder: RunFolder, config: Config) -> Identity:
        """Unknown if the data or the weights are no longer at hand."""
        if config.dataset["_target_"] == GIVEN:  # the config has its hashes
            return Identity()
        try:
            require_secrets_given(config)
            require_roots(config)
        except InputError:
            return Identity()
        if config.train.epochs == 0 and config.init.weights and not initial_weights_digest(config):
            return Identity()
        config = with_output_dir(resolve(config, 1, recorded_config(folder)), folder.path)
        first_start = first_start_of(folder)
        key = str((config.dataset, config.data, config.unlabelled, config.init, config.task))
        key += str((config.uses_train_split, first_start))
        key += str(config.seed) if first_start.split_rules == 1 else ""  # it seeded constructors
        if key not in self._known:
            splits, _ = build_splits_and_weights(config, Group(), first_start)
            self._known[key] = Identity(data=splits.digests(), fingerprints=splits.fingerprints())
        if config.script.name:
            return Identity(data={SCRIPT_PREFIX + n: d for n, d in self._known[key].data.items()})
        return self._known[key]


def weights_today(folder: RunFolder) -> str | None:
    if not folder.weights_file.exists():
        return None
    return weights_sha256(read_weights(folder.weights_file).tensors)
