"""Messages for a misspelt key or an impossible value."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from expframe.errors import InputError, suggest
from expframe.utils.nested import is_under


def translate_validation_error(
    error: ValidationError, values: Mapping[str, Any], section: str = "", known: Iterable[str] = ()
) -> InputError:
    """Describes pydantic's first complaint. `values` are what was validated, by dotted key, and all
    lie under `section`. `known` adds keys to suggest for a misspelt one."""
    by_key: dict[str, list[str]] = {}
    unknown = []
    for detail in error.errors():
        key = location = ".".join(map(str, (section, *detail["loc"]))).lstrip(".")
        while key and key not in values:  # pydantic appends the name of a union's member
            key = key.rpartition(".")[0]
        if detail["type"] == "extra_forbidden" and key == location:
            unknown.append(key)
        elif detail["type"] == "missing":
            by_key.setdefault(location, [])
        else:
            reason = detail["msg"].replace("Value error,", "it").replace("Input ", "it ")
            by_key.setdefault(key, []).append(reason)
    if unknown:
        below = [key for key in values if is_under(key, unknown[0])]
        valid = {*values} - {*below, *unknown} | {*known}
        return InputError(unknown_key_message(max(below, key=len), valid), unknown[0])
    key, reasons = next(iter(by_key.items()))
    if not reasons:
        return InputError(f"The key '{key}' is missing. Set it.", key.rpartition(".")[0])
    demand = ", or ".join(dict.fromkeys(reasons))
    return InputError(f"{key}={values.get(key)!r} is impossible: {demand}.", key)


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
        corrected = ".".join([*parts[:depth], near[0], *parts[depth + 1 :]])
        hint = f"Did you mean '{corrected if corrected in keys else parent + near[0]}'?"
    elif elsewhere:
        hint = f"Did you mean '{elsewhere[0]}'?"
    else:
        hint = suggest(parts[depth], siblings)
    return f"Unknown key '{key}'. {hint}"
