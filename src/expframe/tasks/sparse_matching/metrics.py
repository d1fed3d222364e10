"""Matching metrics: precision, recall, and the AUC of the estimated geometry's error."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from expframe.tasks.sparse_matching.geometry import Array, Homography, Pose

DIRECTIONS: dict[str, Literal["higher", "lower"]] = dict.fromkeys(
    [
        *("f1", "precision", "recall", "matching_score"),
        *(f"{kind.name}_auc{limit}" for kind in (Homography, Pose) for limit in kind.auc_limits),
    ],
    "higher",
)


@dataclass(frozen=True)
class Record:
    matches: int
    precision: float
    matching_score: float
    recall: float | None
    """None where the true matches are not known, as under a pose alone. 0 where there are none."""
    has_true_matches: bool
    kind: type[Homography | Pose]
    error: float
    """The error of the homography or pose estimated from the matches. Infinite if that fails."""
    has_given_features: bool = False


def measure_pair(
    geometry: Homography | Pose,
    points0: Array,
    points1: Array,
    matches: Array,
    labels0: Array | None,
) -> Record:
    ends = points0[matches[:, 0]], points1[matches[:, 1]]
    correct = int(geometry.is_inlier(*map(torch.tensor, ends)).sum())
    found, possible, is_known = 0, 0, labels0 is not None or isinstance(geometry, Homography)
    if labels0 is not None:
        found, possible = int((labels0[matches[:, 0]] == matches[:, 1]).sum()), (labels0 >= 0).sum()
    elif isinstance(geometry, Homography):
        # This way it does not matter which of several keypoints on one spot is matched.
        is_near = geometry.distances(points0, points1) < geometry.tolerances.pixels
        found, possible = correct, min(int(is_near.any(dim=n).sum()) for n in (0, 1))
    return Record(
        matches=len(matches),
        precision=correct / max(1, len(matches)),
        matching_score=correct / max(1, len(points0)),
        recall=min(1, found / max(1, possible)) if is_known else None,
        has_true_matches=bool(possible),
        kind=type(geometry),
        error=geometry.estimation_error(*ends),
    )


def summarize_pairs(records: Sequence[Record]) -> dict[str, float]:
    """Means over the pairs. `f1` is that of the mean precision and the mean recall."""
    precision = statistics.fmean(record.precision for record in records)
    metrics = {"precision": precision}
    recalls = [record.recall for record in records if record.recall is not None]
    if recalls:
        recall = statistics.fmean(recalls)
        metrics = {"f1": statistics.harmonic_mean([precision, recall]), **metrics, "recall": recall}
    metrics["matching_score"] = statistics.fmean(record.matching_score for record in records)
    for kind in (Homography, Pose):
        if errors := [record.error for record in records if record.kind is kind]:
            metrics |= {f"{kind.name}_auc{n}": exact_auc(errors, n) for n in kind.auc_limits}
    return metrics


def exact_auc(errors: Sequence[float], limit: float) -> float:
    """The area under the cumulative distribution of the errors up to `limit`, scaled to 0..1."""
    below = np.sort([error for error in errors if error < limit])
    shares = np.arange(len(below) + 1) / len(errors)
    return float(np.trapezoid([*shares, shares[-1]], [0, *below, limit])) / limit
