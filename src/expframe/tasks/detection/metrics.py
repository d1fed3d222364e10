"""The COCO box metrics (Lin et al., ECCV 2014), computed by hotcoco."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from expframe import InputError

Array = NDArray[Any]

_SIZES = {"": 0, "_small": 1, "_medium": 2, "_large": 3}
METRICS = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)


@dataclass(frozen=True)
class Record:
    """One image's objects and detections. Boxes are (left, top, width, height)."""

    image_id: int | str | None
    category_ids: Sequence[int | None] | None
    """The data set's id for each class, if it has any."""
    frame: tuple[int, int]
    boxes: Array
    labels: Array
    areas: Array
    crowd: Array
    difficult: Array
    predicted_boxes: Array
    predicted_labels: Array
    predicted_scores: Array

    def annotations(self, image_id: int | str, categories: Sequence[Any]) -> list[dict[str, Any]]:
        # COCO has no `difficult` flag, but it ignores an object whose area is negative.
        areas = np.where(self.difficult, -1, self.areas)
        columns = (self.boxes, self.labels, areas, self.crowd.astype(int))
        return [
            {"image_id": image_id, "category_id": categories[label], "bbox": box}
            | {"area": area, "iscrowd": crowd}
            for box, label, area, crowd in zip(*(c.tolist() for c in columns), strict=True)
        ]

    def results(self, image_id: int | str, categories: Sequence[Any]) -> list[dict[str, Any]]:
        columns = (self.predicted_boxes, self.predicted_labels, self.predicted_scores)
        return [
            {"image_id": image_id, "category_id": categories[label], "bbox": box, "score": score}
            for box, label, score in zip(*(c.tolist() for c in columns), strict=True)
            if categories[label] is not None
        ]


def as_coco(
    records: Sequence[Record], classes: Sequence[str], dataset_ids: bool
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The ground truth and the results in COCO's two formats. Images and classes keep the data
    set's ids with `dataset_ids`, and are otherwise numbered from 1."""
    ids: list[Any] = [n if r.image_id is None else r.image_id for n, r in enumerate(records)]
    categories = (dataset_ids and records[0].category_ids) or range(1, len(classes) + 1)
    if not dataset_ids:  # keep the ids' order, by which pycocotools breaks ties between scores
        order = sorted(range(len(ids)), key=lambda n: (isinstance(ids[n], str), ids[n]))
        ids = (np.argsort(order) + 1).tolist()
    images = list(zip(records, ids, strict=True))
    objects = [row for record, image in images for row in record.annotations(image, categories)]
    truth = {
        "info": {},
        "images": [{"id": image, "width": r.frame[0], "height": r.frame[1]} for r, image in images],
        "annotations": [{"id": n, **row} for n, row in enumerate(objects, start=1)],
        "categories": [
            {"id": number, "name": name}
            for number, name in zip(categories, classes, strict=True)
            if number is not None
        ],
    }
    return truth, [row for record, image in images for row in record.results(image, categories)]


def coco_metrics(
    records: Sequence[Record], classes: Sequence[str], by_size: bool = False
) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
    """COCO's twelve metrics, and each class's AP. A size or class with no object is left out."""
    truth, results = as_coco(records, classes, dataset_ids=False)
    if not any(row["area"] >= 0 and not row["iscrowd"] for row in truth["annotations"]):
        raise InputError(
            f"None of the {len(records)} images to be scored has an object. Check the labels of "
            "this split, or use `expframe predict` for images without labels."
        )
    objects = hotcoco.COCO(truth)
    evaluation = hotcoco.COCOeval(objects, objects.load_res(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    tables: Any = evaluation.eval
    # Both are indexed [IoU threshold, ..., class, size, limit on detections per image].
    precision, recall = tables["precision"][..., -1], tables["recall"]
    metrics = {
        **_precisions(precision[..., 0]),
        **{f"ap{size}": precision[..., n] for size, n in _SIZES.items()},
        **{f"ar{limit}": recall[..., 0, n] for n, limit in enumerate((1, 10, 100))},
        **{f"ar{size}": recall[..., n, -1] for size, n in _SIZES.items() if size},
    }
    sizes = _SIZES.items() if by_size else ()
    by_class = {
        name: _means(
            _precisions(precision[..., n, 0])
            | {f"ap{size}": precision[..., n, k] for size, k in sizes}
        )
        for n, name in enumerate(classes)
    }
    return _means(metrics), {name: means for name, means in by_class.items() if means}


def _precisions(by_threshold: Array) -> dict[str, Array]:
    return {"ap": by_threshold, "ap50": by_threshold[0], "ap75": by_threshold[5]}


def _means(metrics: dict[str, Array]) -> dict[str, float]:
    defined = {name: values[values >= 0] for name, values in metrics.items()}
    return {name: float(values.mean()) for name, values in defined.items() if values.size}
