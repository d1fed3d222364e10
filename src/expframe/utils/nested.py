"""Nested dicts and lists, addressed by dotted keys such as `train.epochs`."""

from collections.abc import Iterator, Mapping
from typing import Any


def flatten(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Values by dotted key. A list is one value."""
    flat = {}
    for name, value in node.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def walk(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key with its value, including whole sections and list items."""
    if isinstance(node, Mapping | list):
        items = node.items() if isinstance(node, Mapping) else enumerate(node)
        for name, value in items:
            yield f"{prefix}{name}", value
            yield from walk(value, f"{prefix}{name}.")


def all_keys(node: Any, prefix: str = "") -> Iterator[str]:
    return (key for key, _ in walk(node, prefix))


def is_under(key: str, section: str) -> bool:
    return key == section or key.startswith(f"{section}.")


def describe_change(key: str, old: Any, new: Any) -> str:
    return "; ".join(f"{name}: {a} -> {b}" for name, a, b in _narrowed(key, old, new))


def _narrowed(key: str, old: Any, new: Any) -> list[tuple[str, Any, Any]]:
    """Of two lists of nodes with the same keys, such as transforms, only the values that differ."""
    if not (_are_nodes(old) and _are_nodes(new)) or [*map(set, old)] != [*map(set, new)]:
        return [(key, old, new)]
    return [
        (f"{key}.{position}.{name}", before[name], after[name])
        for position, (before, after) in enumerate(zip(old, new, strict=True))
        for name in before
        if before[name] != after[name]
    ]


def _are_nodes(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, Mapping) for item in value)
