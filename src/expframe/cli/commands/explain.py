"""`expframe explain`: what a key means, its value under some overrides, and what set it."""

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from expframe.cli.arguments import Arguments
from expframe.config.catalog import Catalog
from expframe.config.meanings import Key, hydra_keys, keys_in, schema_keys
from expframe.config.messages import unknown_key_message
from expframe.config.secrets import without_secrets
from expframe.errors import InputError
from expframe.runs.console import show
from expframe.utils.nested import flatten, is_under


def explain(args: Arguments) -> None:
    if not args.overrides or "=" in args.overrides[0]:
        raise InputError("A key must follow the verb: expframe explain KEY [overrides]")
    (wanted, *typed), composer = args.overrides, args.composer
    if is_under(wanted, "hydra"):
        _explain_hydra(wanted)
        return
    values = flatten(without_secrets(composer.config(typed)).plain())
    overrides = composer.with_implied_overrides(typed)
    files = {
        file: keys_in(file, package)
        for file, package in composer.catalog.composed_files(composer.config_name, overrides)
    }
    general, groups = schema_keys(), composer.catalog.groups()
    # Without their values, which may hold a password.
    typed_keys = [o.key_or_group for o in composer.parse(typed) if o.key_or_group not in groups]
    for name in _names_under(wanted, list(values)):
        # The file that brings a key says what it means, and a later one why it changes it.
        in_files = [(file, key) for file, keys in files.items() for key in keys if key.name == name]
        lines = [f"the override of {key}" for key in typed_keys if _sets(key, name)]
        origins = ["expframe's default", *(str(file) for file, _ in in_files), *lines]
        exact = re.sub(r"^parameter_groups\.[^.]+", "parameter_groups.NAME", name)
        meanings = [
            *(key.meaning for key in general if key.name == exact),
            *(key.meaning for key in _of_plain_choices(composer.catalog, values, name)),
            *(key.meaning for _, key in in_files),
            *(f"A part of `{k.name}`: {k.meaning}" for k in general if is_under(name, k.name)),
        ]
        _show(Key(name, values[name], next(filter(None, meanings), "")), origins[-1])


def _sets(typed: str, name: str) -> bool:
    return is_under(name, typed) or is_under(typed, name)


def _of_plain_choices(catalog: Catalog, values: dict[str, object], name: str) -> Iterator[Key]:
    """A tuned choice gives only values. The plain one with its `_target_` has the comments."""
    group = name.partition(".")[0]
    for file in filter(None, (catalog.file_of(f"{group}/{c}") for c in catalog.choices(group))):
        keys = {key.name: key for key in keys_in(file, group)}
        target = keys.get(f"{group}._target_")
        if target and target.default == values.get(target.name) and name in keys:
            yield keys[name]


def _explain_hydra(wanted: str) -> None:
    keys = {key.name: key for key in hydra_keys()}
    for name in _names_under(wanted, list(keys)):
        _show(keys[name], "Hydra's default. Overrides of Hydra's keys are not shown here.")


def _names_under(wanted: str, names: Sequence[str]) -> list[str]:
    if found := [name for name in names if is_under(name, wanted)]:
        return found
    sections = {name.rsplit(".", n)[0] for name in names for n in range(name.count(".") + 1)}
    remedy = "A model's or data set's keys exist once an override picks it."
    raise InputError(f"{unknown_key_message(wanted, sorted(sections))}\n{remedy}")


def _show(key: Key, origin: str | Path) -> None:
    show(f"{key.name} = {json.dumps(None if key.default is ... else key.default)}")
    for line in textwrap.wrap(key.meaning, 96):
        show(f"  {line}")
    show(f"  Set by {origin}")
