"""One sample as a shard stores it, and finding its fields by their usual names."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from expframe.data.io.member import Member
from expframe.data.io.paths import IMAGE_SUFFIXES
from expframe.errors import InputError, abridge

_TEXT_SUFFIXES = (".cls", ".cls2", ".id", ".index", ".label", ".text", ".txt")
_IMAGE_NAMES = ("image", "img", "rgb", "color", *(suffix[1:] for suffix in IMAGE_SUFFIXES))
_ABSENT = object()


@dataclass(frozen=True)
class Record:
    shard: str
    name: str  # a tar sample's key, or a table's row
    fields: Mapping[str, Any]
    """By a tar member's extension or a table's column. A file is a `Member`."""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What the numbers in a field stand for, where the shard says so."""

    def __str__(self) -> str:
        return f"{self.shard}/{self.name}"

    def get(self, path: str, default: Any = None) -> Any:
        """Dots lead into a field, as in `json.label` or `objects.bbox`."""
        name = max((n for n in self.fields if f"{path}.".startswith(f"{n}.")), key=len, default="")
        value = _parsed(self.fields.get(name, _ABSENT))
        for key in path.removeprefix(name).split(".")[1:]:
            value = _entry(value, key)
        return default if value is _ABSENT else value

    def find(self, key: str, chosen: str | None, usual: Iterable[str]) -> str:
        """The path that the config's `key` has chosen, or else the first usual one."""
        for path in [chosen] if chosen else usual:
            if self.get(path, _ABSENT) is not _ABSENT:
                return path
        raise self._error(key, f"no field '{chosen}'" if chosen else "no field with a usual name")

    def find_file(
        self, key: str, chosen: str | None, usual: Collection[str], apart_from: str = ""
    ) -> str:
        """`depth` stands for `depth.png` too."""
        files = [n for n, v in self.fields.items() if isinstance(v, Member) and n != apart_from]
        wanted = [chosen] if chosen else usual
        found = [name for name in files if name in wanted or name.partition(".")[0] in wanted]
        if len(found) == 1:
            return found[0]
        if paths := [name for name in wanted if isinstance(self.get(f"{name}.path"), str)]:
            raise InputError(
                f"{self} has only a path in '{paths[0]}', and not the file's bytes. Write the "
                "shards with save_to_disk or push_to_hub, which embed them."
            )
        lack = f"no file '{chosen}'" if chosen else "no file with a usual name"
        raise self._error(key, f"both {' and '.join(found)}" if found else lack)

    def image(self, chosen: str | None, apart_from: str = "") -> Member:
        member: Member = self.fields[
            self.find_file("image_field", chosen, _IMAGE_NAMES, apart_from)
        ]
        return member

    def _error(self, key: str, problem: str) -> InputError:
        is_alone = len(self.fields) == 1
        hint = " In a tar, a sample's files must follow each other: pack it with --sort=name."
        return InputError(
            f"{self} has {problem} for dataset.{key}. Its fields are {abridge(list(self.fields))}. "
            "Set that key to one of them, or to a part such as json.label." + hint * is_alone,
            f"dataset.{key}",
        )


def _parsed(value: Any) -> Any:
    if not isinstance(value, Member) or value.suffix not in (".json", *_TEXT_SUFFIXES):
        return value
    try:
        text = value.content.decode("utf-8-sig")
        return json.loads(text) if value.suffix == ".json" else text.strip()
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {value} ({error}). Write the shard again.") from None


def _entry(value: Any, key: str) -> Any:
    """A list of objects counts as an object of lists, with None where one lacks the key."""
    if isinstance(value, list):
        entries = [_entry(item, key) for item in value]
        is_absent = bool(entries) and all(entry is _ABSENT for entry in entries)
        return _ABSENT if is_absent else [None if e is _ABSENT else e for e in entries]
    if value is None:  # a table's empty list of objects
        return []
    return value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
