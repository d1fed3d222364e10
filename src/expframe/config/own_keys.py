"""Keys of the user's own, such as `paths.data`, which exist only to be interpolated."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from expframe.config.schema import Config
from expframe.errors import InputError, suggest
from expframe.utils.nested import flatten, is_under, walk

# The key in `${a.b}` and `${oc.select:a.b,0}`, and as much of it as is fixed in `${a.${b}}`.
_REFERENCE = re.compile(r"\$\{\s*(?:oc\.[\w.]+:)?\s*(\.*)([\w.-]+)(?![\w.:-])")


def own_keys(unresolved: Mapping[str, Any], other_configs: Iterable[str]) -> list[str]:
    """The keys and sections that the schema lacks and an interpolation uses. That may stand in the
    text of `other_configs`, so that one file can serve several choices."""
    if not (unknown := dict(_unknown_keys(unresolved, Config))):
        return []
    texts = [*walk(unresolved), *(("", text) for text in other_configs)]
    used = {key for at, text in texts if isinstance(text, str) for key in _references(at, text)}
    found = [key for key in unknown if any(is_under(reference, key) for reference in used)]
    for key in flatten({key: unknown[key] for key in found}):
        if not any(is_under(key, other) or is_under(other, key) for other in used):
            near = [other for other in used if any(is_under(other, own) for own in found)]
            message = f"Unknown key '{key}': no interpolation uses it. {suggest(key, near)}"
            raise InputError(message, key)
    return found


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
