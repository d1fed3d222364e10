"""How large and how deep a file may be. Beyond these it is refused before memory is spent on it."""

import re
from pathlib import Path
from typing import Any

import yaml

from expframe.errors import InputError

MAX_PIXELS = 250_000_000
MAX_LINE_LENGTH = 10_000
_MAX_BYTES = {".json": 8 * 10**9, ".xml": 50 * 10**6, ".yaml": 10 * 10**6, ".yml": 10 * 10**6}
_MAX_OTHER_TEXT_BYTES = 2 * 10**9
_MAX_YAML_DEPTH = 50
_MAX_YAML_VALUES = 200_000
_MAY_BE_DEEP = re.compile(r"[*\[{]|[ \t?:-]{24}")

FAST_YAML: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def require_pixels(path: object, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        fact = f"{path} has {width} x {height} pixels, and the limit is {MAX_PIXELS:,}."
        raise InputError(f"{fact} Shrink it, or cut it into tiles.")


def require_text_size(path: Path) -> None:
    limit = _MAX_BYTES.get(path.suffix.lower(), _MAX_OTHER_TEXT_BYTES)
    if (size := path.stat().st_size) > limit:
        fact = f"{path} has {size / 1e6:,.0f} MB, and the limit for its kind is {limit / 1e6:,.0f}."
        raise InputError(f"{fact} Check that it is the right file, or split it.")


def require_yaml_size(path: Path, text: str) -> None:
    """Counts an alias as all the values that it expands to: a few lines can expand to billions."""
    is_short = len(text) < _MAX_YAML_VALUES
    if is_short and not _MAY_BE_DEEP.search(text.replace("[]", "").replace("{}", "")):
        return  # spares a second parse of each config.yaml, of which a report reads thousands
    values, sizes = 0, dict[str | None, int]()
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, FAST_YAML):
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            is_endless = any(anchor == event.anchor for anchor, _ in unclosed)
            values += _MAX_YAML_VALUES if is_endless else sizes.get(event.anchor, 1)
        else:
            if isinstance(event, yaml.CollectionStartEvent):
                unclosed.append((event.anchor, values))
            values += 1
        if len(unclosed) > _MAX_YAML_DEPTH or values > _MAX_YAML_VALUES:
            raise InputError(
                f"{path} is nested over {_MAX_YAML_DEPTH} deep, or stands for over "
                f"{_MAX_YAML_VALUES:,} values. Check that it is the right file."
            )
