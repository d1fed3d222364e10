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

_pack = struct.Struct("9d").pack  # an image, a category, and the values of a `BoxTable`


class Rows:
    def __init__(self) -> None:
        self._packed, self._ids = bytearray(), list[Any]()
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
        self._packed += _pack(image, category, *corners, is_crowd, 0, area)
        self._ids.append(node.get("id"))
        return len(self._ids) - 1

    def table(
        self, listed: list[Any], file: Path, image_ids: Sequence[Any], names: Mapping[Any, str]
    ) -> BoxTable:
        """`listed` is what the parser has made of the file's `annotations`."""
        numbers = np.array([n if type(n) is int else -1 for n in listed], np.int64)
        for position in np.flatnonzero(numbers < 0).tolist():
            _refuse(listed[position], f"{file}, annotation {listed[position].get('id', position)}")
        listed.clear()  # its million numbers take as much memory as the table
        positions, ids = np.flatnonzero(numbers >= 0), self._ids

        def id_at(position: int) -> str:
            return f"annotation {position if (own := ids[numbers[position]]) is None else own}"

        packed, columns = np.frombuffer(self._packed).reshape(-1, 9), []
        for column, (key, used, declared) in enumerate(
            [("image_id", self._image_ids, image_ids), ("category_id", self.category_ids, names)]
        ):
            places, written = {value: n for n, value in enumerate(declared)}, list(used)
            own = packed[numbers[positions], column].astype(np.int64)
            columns.append(np.array([places.get(value, -1) for value in used], np.int64)[own])
            for row in np.flatnonzero(columns[-1] < 0).tolist():
                with reading_on():
                    raise InputError(
                        f"{file}, {id_at(positions[row])}: the {key} {written[own[row]]!r} is not "
                        "declared there. Declare it, or remove the annotation."
                    )
        owners, kinds = columns
        kept = np.flatnonzero((owners >= 0) & (kinds >= 0))
        kept = kept[np.argsort(owners[kept], kind="stable")]
        positions = positions[kept]
        values, self._packed = packed[numbers[positions], 2:], bytearray()
        return BoxTable(
            owners[kept], kinds[kept], values, list(names.values()), lambda n: id_at(positions[n])
        )


def _refuse(annotation: Mapping[str, Any], where: str) -> None:
    """The caller reports any other error as a file that is not in COCO's format."""
    hash((annotation["image_id"], annotation["category_id"]))
    with reading_on():
        raise InputError(
            f"{where} needs a bbox of four numbers, and numbers as area and iscrowd. Correct it."
        )
