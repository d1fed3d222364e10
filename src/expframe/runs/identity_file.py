"""A run's identity.json. config.yaml may be edited, so this has the config that the run had."""

from typing import Any

from pydantic import BaseModel

from expframe.config.hub_names import hub_folders
from expframe.config.schema import Config
from expframe.config.stored import config_from_stored, config_to_stored
from expframe.migration import DECAY_RULES, SPLIT_RULES, read_stored, write_stored
from expframe.runs.folder import RunFolder
from expframe.runs.identity import Identity
from expframe.runs.parent import parent_of
from expframe.runs.provenance import numeric_versions
from expframe.runs.stored_config import read_config
from expframe.runs.weights_choice import chosen_weights_file
from expframe.utils.digests import digest_of, file_digests
from expframe.utils.locations import is_url
from expframe.utils.user_code import Code, own_code_digest

OWN_SOURCE = "expframe's source"  # it counts as a library
_REMEDY = "Restore it from a copy."


class _Stored(BaseModel):
    config: dict[str, Any] | None = None
    code: Code = {}
    data: dict[str, str] = {}
    initial_weights: str | None = None
    accepted_changes: list[str] | None = None
    libraries: dict[str, str] = {}  # at the first start
    split_rules: int = 1
    decay_rules: int = 1


def read_identity(folder: RunFolder) -> Identity:
    stored, result = _read(folder), folder.read_result()
    return Identity(
        recorded_config(folder),
        stored.code,
        stored.data,
        result.get("data", {}),
        stored.initial_weights,
        result.get("weights_sha256"),
        stored.accepted_changes,
        stored.libraries,
    )


def recorded_config(folder: RunFolder) -> Config:
    if (config := _read(folder).config) is None:
        return read_config(folder)
    return config_from_stored(config, folder.identity_file, _REMEDY)


def recorded_split_rules(folder: RunFolder) -> int:
    return _read(folder).split_rules


def recorded_decay_rules(folder: RunFolder) -> int:
    return _read(folder).decay_rules


def record_config(folder: RunFolder, config: Config, is_first_start: bool) -> None:
    if is_first_start:
        is_fork = config.init.checkpoint is not None
        stored = _Stored(
            initial_weights=initial_weights_digest(config),
            accepted_changes=[],
            libraries=libraries_today(),
            split_rules=recorded_split_rules(parent_of(config)) if is_fork else SPLIT_RULES,
            decay_rules=recorded_decay_rules(parent_of(config)) if is_fork else DECAY_RULES,
        )
    else:
        stored = _read(folder)
    _write(folder, stored, config=config_to_stored(config))


def record_code(folder: RunFolder, code: Code) -> None:
    if (merged := (stored := _read(folder)).code | code) != stored.code:
        _write(folder, stored, code=merged)


def record_data(folder: RunFolder, data: dict[str, str]) -> None:
    _write(folder, stored := _read(folder), data=stored.data | data)


def record_accepted_changes(folder: RunFolder, changes: list[str]) -> None:
    earlier = (stored := _read(folder)).accepted_changes or []
    _write(folder, stored, accepted_changes=sorted({*earlier, *changes}))


def libraries_today() -> dict[str, str]:
    return numeric_versions() | {OWN_SOURCE: own_code_digest()}


def initial_weights_digest(config: Config) -> str | None:
    """None for a URL, which stands for its content, and for a file that is gone."""
    if config.init.weights is None and (folders := hub_folders(config)):
        files = (f for folder in folders.values() for f in sorted(folder.iterdir()) if f.is_file())
        return digest_of(*file_digests(files).values())
    if config.init.weights is None or is_url(config.init.weights):
        return None
    file = chosen_weights_file(config)
    return file_digests([file])[str(file)] if file.is_file() else None


def _read(folder: RunFolder) -> _Stored:
    if not folder.identity_file.exists():
        return _Stored()
    return _Stored(**read_stored("identity", folder.identity_file, _REMEDY, _Stored))


def _write(folder: RunFolder, stored: _Stored, **changes: Any) -> None:
    write_stored("identity", folder.identity_file, stored.model_dump() | changes)
