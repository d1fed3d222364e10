"""Images with their boxes, from shards."""

from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np
import torch

from expframe import InputError, Sample
from expframe.data.io.decoding import open_image
from expframe.data.shards.classes import ShardsWithClasses, written_class
from expframe.data.shards.index import Summary
from expframe.data.shards.records import Record
from expframe.tasks.detection.boxes import PARTLY_OUTSIDE, TOLERANCE, WITHOUT_AREA, Box, defect_of

_HOLDERS = ("objects.", "annotations.", "", "json.objects.", "json.annotations.", "json.")
_BOXES = [holder + name for holder, name in product(_HOLDERS, ("bbox", "bboxes", "boxes"))]
_CLASSES = ("category", "categories", "label", "labels", "class", "classes", "category_id")


@dataclass(eq=False, kw_only=True)
class Shards(ShardsWithClasses):
    boxes_field: str | None = None
    box_format: Literal["xywh", "xyxy"] | None = None
    bad_boxes: Literal["drop", "refuse"] | None = None

    _indexed_keys = (*ShardsWithClasses._indexed_keys, "boxes_field", "box_format")

    def _summarize(self, record: Record) -> Summary:
        size = open_image(image := record.image(self.image_field)).size
        boxes, path = self._boxes(record)
        drawn = [box.corners for box in boxes if defect_of(box.corners, size) is None]
        if drawn and max(map(max, drawn)) <= TOLERANCE:
            raise InputError(
                f"Every box of {record} lies in the first pixel. Are they shares of the image? "
                "Multiply them by its width and height."
            )
        defects = [f"boxes {defect}" for box in boxes if (defect := defect_of(box.corners, size))]
        return Summary(image, [box.name for box in boxes], record.class_names.get(path), defects)

    def _read(self) -> None:
        super()._read()
        classes = self.classes or []
        are_ids = all(map(str.isdecimal, classes))
        self._category_ids = [int(c) if are_ids else n for n, c in enumerate(classes, start=1)]
        usual = {f"boxes {WITHOUT_AREA}", f"boxes {PARTLY_OUTSIDE}"}
        passing = {None: usual, "drop": set(self.dropped), "refuse": set()}[self.bad_boxes]
        for reason in self.dropped.keys() - passing:
            raise InputError(
                f"The {self.split} shards have {self.dropped[reason]} {reason}, as in "
                f"{self.dropped_examples[reason][0]}. Check dataset.box_format, or correct them. "
                "To train and score without them, set +dataset.bad_boxes=drop."
            )
        self.dropped.pop(f"boxes {PARTLY_OUTSIDE}", None)  # they are clipped for training
        self.dropped_examples.pop(f"boxes {PARTLY_OUTSIDE}", None)

    def __getitem__(self, index: int) -> Sample:
        record = self.record(index)
        image = open_image(record.image(self.image_field))
        boxes = self._boxes(record)[0]
        boxes = [b for b in boxes if defect_of(b.corners, image.size) in (None, PARTLY_OUTSIDE)]
        return {
            "image": image,
            "frame": image.size,
            "boxes": torch.tensor([b.corners for b in boxes], dtype=torch.float64).reshape(-1, 4),
            "labels": torch.tensor([self._label_of[b.name] for b in boxes], dtype=torch.long),
            "crowd": torch.tensor([b.crowd for b in boxes], dtype=torch.bool),
            "areas": torch.tensor([b.area for b in boxes], dtype=torch.float64),
            "image_id": record.get("image_id", record.get("json.image_id", index)),
            "category_ids": self._category_ids,
        }

    def _boxes(self, record: Record) -> tuple[list[Box], str]:
        """Also the path of their classes."""
        boxes_path = record.find("boxes_field", self.boxes_field, _BOXES)
        holder = "".join(boxes_path.rpartition(".")[:2])
        path = record.find("label_field", self.label_field, [holder + name for name in _CLASSES])
        classes: Any = record.get(path)
        try:
            corners = np.array(record.get(boxes_path), np.float64).reshape(len(classes), 4)
            if len(corners) and self.box_format is None:
                raise InputError(
                    f"{record} has the box {corners[0].tolist()}, and published sets differ in "
                    "what that means. Add +dataset.box_format=xywh for a corner, the width and the "
                    "height, or xyxy for two corners.",
                    "dataset.box_format",
                )
            corners[:, 2:] += corners[:, :2] * (self.box_format == "xywh")
            crowds, areas = (
                record.get(holder + name) or [None] * len(classes) for name in ("iscrowd", "area")
            )
            boxes = []
            for box, name, crowd, area in zip(
                corners.tolist(), classes, crowds, areas, strict=True
            ):
                area = (box[2] - box[0]) * (box[3] - box[1]) if area is None else float(area)
                name, is_crowd = written_class(record, path, name), bool(int(crowd or 0))
                boxes.append(Box("", name, tuple(box), is_crowd, area=area))
            return boxes, path
        except (TypeError, ValueError):
            raise InputError(
                f"{record} needs four numbers in '{boxes_path}' for each class in '{path}'. "
                "Correct it, or set +dataset.boxes_field and dataset.label_field."
            ) from None
