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
