"""Dotted keys: walking, setting, comparing and respelling them."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from expframe.config.schema import Config
from expframe.config.secrets import digests
from expframe.errors import suggest
from expframe.redaction import map_texts
from expframe.utils.nested import flatten, is_under

C = TypeVar("C", bound=Config)

# A run may go on with other values for these, because they do not change its result.
_FREE_KEYS = (
    "ranks",
    "tags",
    "note",
    "checkpoint",
    "log",
    "launch",
    "train.workers",
    "train.profile",
    "data.cache_mb",
    "eval.batch_size",
    "data.accept_change",
    "dataset.download",
    "dataset.url",
    "parallel.layout",  # changes only the rounding, which result.json's `exact` then says
    "parallel.tensor",
    "parallel.pipeline",
    "parallel.activation_checkpointing",
    "parallel.host",
    "parallel.port",
    "cuda.devices",
    "cuda.pin_memory",
    "benchmark.file",
    "benchmark.margin",
    "benchmark.seeds",
    "benchmark.candidates",
    "benchmark.false_alarms",
    "benchmark.metrics",
    "benchmark.identical",
    "benchmark.other_machine",
    "quantize.max_drop",
    "script.file",
)
_FREE_PREFIXES = tuple(f"{key}." for key in _FREE_KEYS)
# Under benchmark=performance the result is a speed, which these do change.
_TIMED_PREFIXES = ("ranks.", "parallel.", "train.workers.", "eval.batch_size.", "data.cache_mb.")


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
        for key, secret in config.sources.secrets.items()
        if not any(is_under(key, replaced) for replaced in values)
    }
    return config.model_validate(plain).with_sources(secrets=secrets, files=config.sources.files)


def comparable_values(config: Config, secret_keys: Collection[str] = ()) -> dict[str, Any]:
    """By dotted key. A secret is given as its digest, and so are `secret_keys`, which are secret
    in the config that this one is compared with."""
    plain = config.plain()
    if keys := {*config.sources.secrets, *secret_keys}:
        shown = {key: f"(withheld, {digest})" for key, digest in digests(config, keys).items()}
        plain = map_texts(plain, lambda key, text: shown.get(key, text))
    return flatten(plain)


def result_values(config: Config, secret_keys: Collection[str] = ()) -> dict[str, Any]:
    """Those of `comparable_values` that can change the result."""
    values = comparable_values(config, secret_keys)
    if config.benchmark.mode == "full_accuracy":  # the other modes end a run early
        values["benchmark.mode"] = "none"
    timed = _TIMED_PREFIXES if config.benchmark.mode == "performance" else ()
    return {
        key: value
        for key, value in values.items()
        if f"{key}.".startswith(timed) or not f"{key}.".startswith(_FREE_PREFIXES)
    }


def result_changes(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """(old, new) for each differing key that can change the result."""
    before = result_values(old, new.sources.secrets)
    after = result_values(new, old.sources.secrets)
    absent = "(absent)"
    changes = {
        key: (before.get(key, absent), after.get(key, absent))
        for key in before | after
        if before.get(key, absent) != after.get(key, absent)
    }
    # Terms are summed, groups matched and sets mixed in their order, which `flatten` loses.
    orders: dict[str, tuple[Mapping[str, Any], Mapping[str, Any]]] = {
        "loss": (old.loss, new.loss),
        "parameter_groups": (old.parameter_groups, new.parameter_groups),
        "data.mix": (old.data.mix, new.data.mix),
    }
    for key, (first, second) in orders.items():
        if first.keys() == second.keys() and list(first) != list(second):
            changes[key] = (list(first), list(second))
    return changes


def unknown_key_message(key: str, known: Iterable[str]) -> str:
    """Looks for a misspelt part first, then for the same name in another section."""
    keys = set(known) - {key}
    parts = key.split(".")
    depth = next(n for n in range(len(parts)) if ".".join(parts[: n + 1]) not in keys)
    parent = "".join(f"{part}." for part in parts[:depth])
    siblings = {k.removeprefix(parent).split(".")[0] for k in keys if k.startswith(parent)}
    elsewhere = sorted(
        (k for k in keys if k.split(".")[-1] == parts[-1]),
        key=lambda k: (k.startswith("quantize."), len(k)),
    )
    if near := difflib.get_close_matches(parts[depth], sorted(siblings), n=1):
        respelt = ".".join([*parts[:depth], near[0], *parts[depth + 1 :]])
        hint = f"Did you mean '{respelt if respelt in keys else parent + near[0]}'?"
    elif elsewhere:
        hint = f"Did you mean '{elsewhere[0]}'?"
    else:
        hint = suggest(parts[depth], siblings)
    return f"Unknown key '{key}'. {hint}"
