"""Shards whose samples have classes, written as names or as numbers."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from expframe.data.io.class_names import ClassCase, sort_classes, spell_classes
from expframe.data.shards.dataset import ShardDataset
from expframe.data.shards.records import Record
from expframe.errors import InputError, abridge
from expframe.utils.problems import ignoring_data_errors

log = logging.getLogger(__name__)


@dataclass(eq=False, kw_only=True)
class ShardsWithClasses(ShardDataset):
    classes: list[str] | None = None
    class_case: ClassCase | None = None
    first_class: int | None = None  # the number that stands for the first of the `classes`

    def _read(self) -> None:
        """Settles `classes`, and the label of each class as it is written."""
        written = {text for index in self._indexes for text in index.facts.written}
        declared = self._declared_classes()
        if self.classes is None and declared is None and self.split != "train":
            with ignoring_data_errors():  # another split may lack some
                self.classes = replace(self, split="train").classes
        if declared is None:
            names = spell_classes(written, self.classes or (), self.class_case)
        else:
            names = {text: declared[int(text)] for text in written}
        self.classes = classes = self.classes or declared or sort_classes(set(names.values()))
        numbers = {name: number for number, name in enumerate(classes)}
        if classes == declared:  # by number, since two may share a name
            self._label_of = {text: int(text) for text in written}
            return
        if (
            declared is None
            and all(map(str.isdecimal, written))
            and not any(map(str.isdecimal, classes))
        ):
            first = self._first_number(written, classes)
            numbers = {str(first + number): number for number in range(len(classes))}
        if unknown := sorted({name for name in names.values() if name not in numbers}):
            raise InputError(
                f"The {self.split} shards have the classes {abridge(unknown, 5)}, which are not "
                f"among the model's ({abridge(classes, 20)}). Use data that agrees."
            )
        self._label_of = {text: numbers[name] for text, name in names.items()}

    def _first_number(self, written: set[str], classes: Sequence[str]) -> int:
        """Where bare numbers must count through classes that have names."""
        if self.first_class is None and "0" not in written:
            raise InputError(
                f"The {self.split} shards number their classes from {min(map(int, written))}, and "
                f"the model's are {abridge(classes, 3)}. Say which number stands for the first, "
                "with +dataset.first_class=0 or 1.",
                "dataset.first_class",
            )
        return self.first_class or 0

    def _declared_classes(self) -> list[str] | None:
        with_classes = [
            (shard, index.facts.declared)
            for shard, index in zip(self.shards, self._indexes, strict=True)
            if index.facts.written
        ]
        if not with_classes:
            raise InputError(f"{self.shards[0]} and the rest of its split have no labels.")
        first, declared = with_classes[0]
        if odd := next((shard for shard, names in with_classes if names != declared), None):
            raise InputError(f"{first} and {odd} name other classes. Write them again as one set.")
        return declared


def written_class(record: Record, path: str, value: Any) -> str:
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    declared: Sequence[str] | None = record.class_names.get(path)
    is_missing = value in ("", -1, "-1") or (declared and value not in range(len(declared)))
    if is_missing or not isinstance(value, int | str):
        raise InputError(
            f"{record} has {value!r:.60} in '{path}', which is no class. A published test split "
            "often has no labels: use another split, or set dataset.label_field."
        )
    return str(value)
