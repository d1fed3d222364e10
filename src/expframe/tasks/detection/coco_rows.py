"""A COCO file's annotations, packed into numbers while the file is parsed. As dicts, with their
outlines, they would take ten times the file's size."""

import math
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from expframe import InputError
from expframe.tasks.detection.boxes import BoxTable, turned
from expframe.utils.problems import reading_on

_pack_values = struct.Struct("8d").pack  # those of a `BoxTable`
_pack_keys = struct.Struct("2iq").pack
_KEYS = np.dtype([("image_id", np.int32), ("category_id", np.int32), ("id", np.int64)])


class Rows:
    def __init__(self) -> None:
        self._values, self._keys = bytearray(), bytearray()
        self._other_ids: dict[int, Any] = {}  # by row: those that are no numbers
        self._image_ids: dict[Any, int] = {}
        self.category_ids: dict[Any, int] = {}

    def take(self, node: dict[str, Any]) -> Any:
        """For the parser. A sound annotation becomes the number of its row, and all else stays."""
        if "bbox" not in node:
            return node
        try:
            left, top, width, height = map(float, node["bbox"])
            corners: Sequence[float] = (left, top, left + width, top + height)
            # CVAT's bbox is the box before it was turned. A text is a labeller's own attribute.
            if isinstance(attributes := node.get("attributes"), dict):
                degrees = attributes.get("rotation")
                corners = turned(tuple(corners), degrees if isinstance(degrees, int | float) else 0)
            area = math.nan if (area := node.get("area")) is None else float(area)
            image = self._image_ids.setdefault(node["image_id"], len(self._image_ids))
            category = self.category_ids.setdefault(node["category_id"], len(self.category_ids))
            is_crowd = int(node.get("iscrowd") or 0) != 0
        except (KeyError, OverflowError, TypeError, ValueError):
            return node
        row = len(self._keys) // _KEYS.itemsize
        if type(own_id := node.get("id", -1)) is not int or own_id.bit_length() > 63:
            self._other_ids[row], own_id = own_id, -1
        self._values += _pack_values(*corners, 0, is_crowd, 0, area)
        self._keys += _pack_keys(image, category, own_id)
        return row

    def table(
        self, listed: list[Any], file: Path, image_ids: Sequence[Any], names: Mapping[Any, str]
    ) -> BoxTable:
        """`listed` is what the parser has made of the file's `annotations`."""
        numbers = np.fromiter((n if type(n) is int else -1 for n in listed), np.int32)
        for position in np.flatnonzero(numbers < 0).tolist():
            _refuse(listed[position], f"{file}, annotation {listed[position].get('id', position)}")
        listed.clear()  # its million numbers take as much memory as the table
        rows = numbers[numbers >= 0]
        keys, other_ids = np.frombuffer(self._keys, _KEYS), self._other_ids

        def id_of(row: int) -> str:
            own = other_ids.get(row, keys["id"][row])
            return f"annotation {(numbers == row).argmax() if own in (None, -1) else own}"

        columns = []
        for key, used, declared in [
            ("image_id", self._image_ids, image_ids),
            ("category_id", self.category_ids, names),
        ]:
            places, written = {value: n for n, value in enumerate(declared)}, list(used)
            columns.append(np.array([places.get(v, -1) for v in used], np.int32)[keys[key][rows]])
            for row in rows[columns[-1] < 0].tolist():
                with reading_on():
                    raise InputError(
                        f"{file}, {id_of(row)}: the {key} {written[keys[key][row]]!r} is not "
                        "declared there. Declare it, or remove the annotation."
                    )
        owners, kinds = columns
        kept = np.flatnonzero((owners >= 0) & (kinds >= 0))
        kept = kept[np.argsort(owners[kept], kind="stable")]
        rows, owners, kinds = rows[kept], owners[kept], kinds[kept]
        values = np.frombuffer(self._values).reshape(-1, 8)
        for column in values.T:  # in place, as a copy would be the peak of memory
            column[: len(rows)] = column[rows]
        return BoxTable(
            owners, kinds, values[: len(rows)], list(names.values()), lambda n: id_of(rows[n])
        )


def _refuse(annotation: Mapping[str, Any], where: str) -> None:
    """The caller reports any other error as a file that is not in COCO's format."""
    hash((annotation["image_id"], annotation["category_id"]))
    with reading_on():
        raise InputError(
            f"{where} needs a bbox of four numbers, and numbers as area and iscrowd. Correct it."
        )
