"""Keys of the user's own, such as `paths.data`, which exist only to be interpolated."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from expframe.config.schema import Config
from expframe.errors import InputError, suggest
from expframe.utils.nested import flatten, is_under, walk

# The key in `${a.b}` and `${oc.select:a.b,0}`, and as much of it as is fixed in `${a.${b}}`.
_REFERENCE = re.compile(r"\$\{\s*(?:oc\.[\w.]+:)?\s*(\.*)([\w.-]+)(?![\w.:-])")
_ECHOES = ("hydra.overrides.", "hydra.job.override_dirname")  # they repeat the command


def own_keys(
    unresolved: Mapping[str, Any], typed: Collection[str], other_configs: Iterable[Any]
) -> list[str]:
    """The keys and sections that the schema lacks and an interpolation uses. For one that was not
    `typed`, that may stand in one of `other_configs`, so that a file can serve several choices."""
    if not (unknown := dict(_unknown_keys(unresolved, Config))):
        return []
    here = _references_in(unresolved)
    anywhere = here.union(*map(_references_in, other_configs))
    found = [key for key in unknown if any(is_under(reference, key) for reference in anywhere)]
    for key in flatten({key: unknown[key] for key in found}):
        used = here if any(is_under(key, override) for override in typed) else anywhere
        if not any(is_under(key, other) or is_under(other, key) for other in used):
            near = [other for other in used if any(is_under(other, own) for own in found)]
            hint = suggest(key, near) or "Set the key that it should act on."
            raise InputError(f"Unknown key '{key}': no interpolation here uses it. {hint}", key)
    return found


def _references_in(config: Any) -> set[str]:
    texts = ((key, text) for key, text in walk(config) if not key.startswith(_ECHOES))
    return {
        found for key, text in texts if isinstance(text, str) for found in _references(key, text)
    }


def _unknown_keys(
    node: Mapping[str, Any], section: type[BaseModel], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    for name, value in node.items():
        if (field := section.model_fields.get(name)) is None:
            if f"{prefix}{name}" != "hydra":
                yield f"{prefix}{name}", value
        elif isinstance(value, Mapping) and isinstance(field.default_factory, type):
            yield from _unknown_keys(value, field.default_factory, f"{prefix}{name}.")


def _references(key: str, text: str) -> Iterator[str]:
    """Each leading dot of a relative reference goes one level up from `key`."""
    for dots, name in _REFERENCE.findall(text):
        parents = key.split(".")[: -len(dots)] if dots else []
        yield ".".join([*parents, name.rstrip(".")])
