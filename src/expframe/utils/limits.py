"""How large and how deep a file may be. Beyond these it is refused before memory is spent on it."""

import re
from pathlib import Path
from typing import Any

import yaml

from expframe.errors import InputError

MOST_PIXELS = 250_000_000
MOST_LINE_LENGTH = 10_000
_MOST_BYTES = {".json": 8 * 10**9, ".xml": 50 * 10**6, ".yaml": 10 * 10**6, ".yml": 10 * 10**6}
_MOST_OTHER_TEXT_BYTES = 2 * 10**9
_MOST_YAML_DEPTH = 50
_MOST_YAML_VALUES = 200_000
_MAY_BE_DEEP = re.compile(r"[*\[{]|[ \t?:-]{24}")

FAST_YAML: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def require_pixels(path: Path, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        told = f"{path} has {width} x {height} pixels, and the limit is {MOST_PIXELS:,}."
        raise InputError(f"{told} Shrink it, or cut it into tiles.")


def require_text_size(path: Path) -> None:
    limit = _MOST_BYTES.get(path.suffix.lower(), _MOST_OTHER_TEXT_BYTES)
    if (size := path.stat().st_size) > limit:
        told = f"{path} has {size / 1e6:,.0f} MB, and the limit for its kind is {limit / 1e6:,.0f}."
        raise InputError(f"{told} Check that it is the right file, or split it.")


def require_modest_yaml(path: Path, text: str) -> None:
    """An alias counts as all that it stands for, since a few lines of them can name billions."""
    is_short = len(text) < _MOST_YAML_VALUES
    if is_short and not _MAY_BE_DEEP.search(text.replace("[]", "").replace("{}", "")):
        return  # as a run's config is, of which a report reads thousands
    values, sizes = 0, dict[str | None, int]()
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, FAST_YAML):
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            is_endless = any(anchor == event.anchor for anchor, _ in unclosed)
            values += _MOST_YAML_VALUES if is_endless else sizes.get(event.anchor, 1)
        else:
            unclosed += (
                [(event.anchor, values)] if isinstance(event, yaml.CollectionStartEvent) else []
            )
            values += 1
        if len(unclosed) > _MOST_YAML_DEPTH or values > _MOST_YAML_VALUES:
            raise InputError(
                f"{path} is nested over {_MOST_YAML_DEPTH} deep, or stands for over "
                f"{_MOST_YAML_VALUES:,} values. Check that it is the right file."
            )
