"""A detector's errors: by class and size, against the threshold, and by their type."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from expframe.interfaces.findings import Chart, Findings, Table
from expframe.tasks.detection.error_types import (
    ERROR_TYPES,
    IGNORED,
    RIGHT,
    Judgement,
    ap_lost,
    judge,
)
from expframe.tasks.detection.metrics import Array, Record, coco_metrics

_CHARTED_CLASSES = 12
_THRESHOLDS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class _Curve:
    """One class's detections from the best score down, at an IoU of 0.5."""

    scores: Array
    right: Array  # how many are, up to each
    objects: int

    def at(self, threshold: float) -> tuple[float | None, float]:
        """Precision and recall of the detections that score at least so much."""
        kept = int((self.scores >= threshold).sum())
        right = float(self.right[kept - 1]) if kept else 0
        return right / kept if kept else None, right / self.objects

    @property
    def best_threshold(self) -> float | None:
        """That of the highest F1. None if nothing right is found."""
        if not self.right.any():
            return None
        f1 = self.right / (np.arange(1, len(self.right) + 1) + self.objects)
        is_last_of_its_score = np.append(np.diff(self.scores) < 0, True)
        return float(self.scores[(f1 * is_last_of_its_score).argmax()])


def analyze_records(records: Sequence[Record], classes: Sequence[str], usual: float) -> Findings:
    """`usual` is the threshold for a class that has no best one."""
    judgements = list(map(judge, records))
    curves, lost = _curves(records, judgements), ap_lost(records, judgements, classes)
    best = {label: curve.best_threshold for label, curve in curves.items()}
    thresholds = np.array([best.get(label) or usual for label in range(len(classes))])
    rows = [_counts(*pair, thresholds) for pair in zip(records, judgements, strict=True)]
    by_class = _by_class(records, classes, curves)
    costliest = max(lost, key=lambda kind: lost[kind] or 0)
    charted = sorted(curves, key=lambda label: -curves[label].objects)[:_CHARTED_CLASSES]
    return Findings(
        {key: [row[key] for row in rows] for key in rows[0]},
        ("errors", "lower"),
        [by_class, _by_type(judgements, lost), *(_chart(classes[n], curves[n]) for n in charted)],
        [
            f"Weakest class: {by_class.rows[0][0]}, with an AP of {by_class.rows[0][2]:.3f}.",
            f"Costliest error: {costliest}, which takes {lost[costliest] or 0:.3f} of AP50.",
        ],
        draws_truth_apart=True,
    )


def _curves(records: Sequence[Record], judgements: Sequence[Judgement]) -> dict[int, _Curve]:
    """For the classes that have objects."""
    scores = np.concatenate([record.predicted_scores for record in records])
    labels = np.concatenate([record.predicted_labels for record in records])
    kinds = np.concatenate([judgement.kinds for judgement in judgements])
    true = np.concatenate([r.labels[j.counts] for r, j in zip(records, judgements, strict=True)])
    order = np.argsort(-scores, kind="stable")
    order, is_right, curves = order[kinds[order] != IGNORED], kinds == RIGHT, {}
    for label, count in zip(*np.unique(true, return_counts=True), strict=True):
        own = order[labels[order] == label]
        curves[int(label)] = _Curve(scores[own], is_right[own].cumsum(), int(count))
    return curves


def _counts(record: Record, judgement: Judgement, thresholds: Array) -> dict[str, Any]:
    kinds = judgement.kinds[record.predicted_scores >= thresholds[record.predicted_labels]]
    objects, found = int(judgement.counts.sum()), int((kinds == RIGHT).sum())
    false = int((kinds != IGNORED).sum()) - found
    return {"errors": false + objects - found, "objects": objects, "found": found, "false": false}


def _by_class(
    records: Sequence[Record], classes: Sequence[str], curves: dict[int, _Curve]
) -> Table:
    figures = coco_metrics(records, classes, by_size=True)[1]
    names, rows = ["ap", "ap50", "ap_small", "ap_medium", "ap_large"], list[list[Any]]()
    for label, curve in curves.items():
        threshold, own = curve.best_threshold, figures[classes[label]]
        at_best = (None, None) if threshold is None else curve.at(threshold)
        rows.append([classes[label], curve.objects, *map(own.get, names), threshold, *at_best])
    note = (
        "The weakest first. The threshold to deploy is that of the best F1 at an IoU of 0.5. It is "
        "chosen on these samples, so its precision and recall are a little too good. The samples' "
        "errors are counted at it."
    )
    columns = ["class", "objects", *names, "threshold", "precision", "recall"]
    return Table("By class and size", note, columns, sorted(rows, key=lambda row: row[2]))


def _by_type(judgements: Sequence[Judgement], lost: dict[str, float | None]) -> Table:
    kinds = np.concatenate([judgement.kinds for judgement in judgements])
    counts = {kind: int((kinds == kind).sum()) for kind in ERROR_TYPES}
    counts["missed"] = sum(int(judgement.missed.sum()) for judgement in judgements)
    rows = [[kind, lost[kind], counts[kind], meaning] for kind, meaning in ERROR_TYPES.items()]
    note = "What AP50 would gain if that type alone were mended. Detections of any score count."
    return Table("Types of error", note, ["type", "AP50 lost", "count", "meaning"], rows)


def _chart(name: str, curve: _Curve) -> Chart:
    precision, recall = np.array([curve.at(threshold) for threshold in _THRESHOLDS], float).T
    lines = {"precision": precision.tolist(), "recall": recall.tolist()}
    return Chart(name, "threshold", _THRESHOLDS.tolist(), lines)
