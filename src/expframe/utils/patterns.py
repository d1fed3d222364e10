"""Choosing parameters by name."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from expframe.errors import InputError, suggest


def select_names(key: str, patterns: Iterable[str], names: Collection[str]) -> set[str]:
    """The names that match a shell-style pattern or lie in a module that does."""
    selected = set()
    for pattern in patterns:
        module = pattern.removesuffix(".")
        found = {n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{module}.*")}
        if not found:
            modules = {".".join(name.split(".")[: module.count(".") + 1]) for name in names}
            hint = suggest(pattern, modules)
            raise InputError(f"{key}: '{pattern}' matches nothing. {hint}", key)
        selected |= found
    return selected
