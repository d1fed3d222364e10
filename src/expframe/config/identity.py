"""Setting config values by dotted key, and telling which of them change a run's result."""

from collections.abc import Collection, Mapping
from operator import attrgetter
from typing import Any, TypeVar

from expframe.config.schema import Benchmark, Config
from expframe.config.secrets import digests
from expframe.migration import NEW_DATASET_KEYS, former_defaults, todays_transforms
from expframe.redaction import map_texts
from expframe.utils.locations import CHECKSUM_MARK
from expframe.utils.nested import flatten, is_under

C = TypeVar("C", bound=Config)

PINNED_FILE = "task.features_weights"
"""A run's weights are useless with another such file, so the config names it by its content too."""

# A run may resume with other values for these, because they do not change its result.
# `parallel.layout` changes only the rounding, which result.json's `exact` then says.
_RESULT_NEUTRAL_KEYS = {
    "": ["ranks", "tags", "note", "checkpoint", "log", "launch", "code"],
    "train.": ["workers", "profile"],
    "data.": ["cache_mb", "shard_cache_mb", "retries", "accept_change"],
    "init.": ["ignore"],
    "dataset.": ["download", "url"],
    "task.": ["png_scale", "intrinsics"],
    "eval.": ["batch_size"],
    "parallel.": ["layout", "tensor", "pipeline", "activation_checkpointing", "host", "port"],
    "cuda.": ["devices", "pin_memory"],
    "benchmark.": [key for key in Benchmark.model_fields if key not in ("mode", "warmup", "steps")],
    "quantize.": ["max_drop"],
    "script.": ["file"],
}
_NEUTRAL_PREFIXES = tuple(f"{s}{key}." for s, keys in _RESULT_NEUTRAL_KEYS.items() for key in keys)
# These decide only whether a data set is refused, and never what its samples are.
_PERMISSIONS = ("accept", "bad_boxes", "task")
# Under benchmark=performance the result is a speed, which these do change.
_SPEED_PREFIXES = ("ranks.", "parallel.", "train.workers.", "eval.batch_size.", "data.cache_mb.")


def with_values(config: C, values: Mapping[str, Any]) -> C:
    plain = config.plain()
    for key, value in values.items():
        *sections, name = key.split(".")
        node = plain
        for section in sections:
            node = node[section]
        node[name] = value
    secrets = {
        key: secret
        for key, secret in config.metadata.secrets.items()
        if not any(is_under(key, replaced) for replaced in values)
    }
    metadata = vars(config.metadata) | {"secrets": secrets}
    return config.model_validate(plain).with_metadata(**metadata)


def with_stored_defaults(config: C, stored: Config) -> C:
    """A folder keeps its transforms and its data sets' defaults, if those were renewed since."""
    config = _with_former_defaults(config, stored)
    old, new = stored.plain()["transforms"], config.plain()["transforms"]
    is_renewed = old["range"] is None and new["range"] == "auto"
    if is_renewed and todays_transforms(old) == todays_transforms(new):
        return with_values(config, {"transforms": old})
    return config


def _with_former_defaults(config: C, stored: Config) -> C:
    for key, node in config.datasets().items():
        if former := former_defaults(stored.datasets().get(key, {}), node):
            node = (config := config.model_copy(deep=True)).datasets()[key]
            node |= former
            if node.get("accept") is None:  # by its absence the next command knows the run's age
                node.pop("accept", None)
    return config


def comparable_values(config: Config, secret_keys: Collection[str] = ()) -> dict[str, Any]:
    """The values by dotted key, with digests in place of secrets. `secret_keys` names the secrets
    of the config that this one will be compared with."""
    plain = config.plain()
    if keys := {*config.metadata.secrets, *secret_keys}:
        shown = {key: f"(withheld, {digest})" for key, digest in digests(config, keys).items()}
        plain = map_texts(plain, lambda key, text: shown.get(key, text))
    return flatten(plain)


def result_values(config: Config, secret_keys: Collection[str] = ()) -> dict[str, Any]:
    """The `comparable_values` that can change the result."""
    values = comparable_values(config, secret_keys)
    if config.benchmark.mode == "full_accuracy":  # the other modes end a run early
        values["benchmark.mode"] = "none"
    if isinstance(pinned := values.get(PINNED_FILE), str):  # it may move
        values[PINNED_FILE] = pinned.rpartition(CHECKSUM_MARK)[2]
    for key, node in config.datasets().items():
        for name in (*_PERMISSIONS, *(name for name in NEW_DATASET_KEYS if node.get(name) is None)):
            values.pop(f"{key}.{name}", None)
    timed = _SPEED_PREFIXES if config.benchmark.mode == "performance" else ()
    return {
        key: value
        for key, value in values.items()
        if f"{key}.".startswith(timed) or not f"{key}.".startswith(_NEUTRAL_PREFIXES)
    }


def result_changes(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """(old, new) for each differing key that can change the result."""
    new = _with_former_defaults(new, old)  # where they matter, the data's fingerprint differs
    before = result_values(old, new.metadata.secrets)
    after = result_values(new, old.metadata.secrets)
    absent = "(absent)"
    pairs = {key: (before.get(key, absent), after.get(key, absent)) for key in before | after}
    changes = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    # The order of loss terms, parameter groups and mixed data sets matters, and `flatten` loses it.
    for key in ("loss", "parameter_groups", "data.mix"):
        old_order, new_order = (list(attrgetter(key)(config)) for config in (old, new))
        if set(old_order) == set(new_order) and old_order != new_order:
            changes[key] = (old_order, new_order)
    return changes
