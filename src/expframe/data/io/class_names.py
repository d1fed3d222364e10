"""Class names as people type them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from expframe.errors import InputError
from expframe.utils.problems import reading_on

ClassCase = Literal["merge", "keep"]

_PADDING = re.compile(r"^[\s\u200b\ufeff]+|[\s\u200b\ufeff]+$")


def spell_classes(
    written: Iterable[str], known: Sequence[str], case: ClassCase | None
) -> dict[str, str]:
    """The class that each written name stands for. The `known` classes, a model's, stay apart."""
    classes = {name: name if name in known else _PADDING.sub("", name) for name in set(written)}
    spellings = defaultdict(list)
    for name in dict.fromkeys([*known, *sorted(classes.values(), reverse=True)]):
        spellings[_plain(name)].append(name)
    for text, name in sorted(classes.items()):
        if len(alike := spellings[_plain(name)]) > 1 and name not in known and case != "keep":
            classes[text] = alike[0]
            with reading_on():
                if case is None:
                    raise InputError(
                        f"The classes {' and '.join(map(ascii, alike))} differ only in case or "
                        "form. Set dataset.class_case=merge if they are one, or keep if not.",
                        "dataset.class_case",
                    )
    return classes


def sort_classes(names: Collection[str]) -> list[str]:
    """Numbers sort as numbers, so that the labels 0 to 10 keep their values."""
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else sorted(names)


def _plain(name: str) -> str:
    """Also without a keyboard's wide letters and full stop, and a spreadsheet's `.0`."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".0").rstrip(".\0")
