"""What keypoints add to the scores of matches: recall, F1 and the matching score."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from expframe import Sample
from expframe.matching import metrics
from expframe.matching.geometry import PairMatches
from expframe.matching.scoring import PairScore, Scorer
from expframe.tasks.sparse_matching.labels import Transfer

DIRECTIONS: dict[str, Literal["higher", "lower"]] = {
    "f1": "higher",
    **metrics.DIRECTIONS,
    **dict.fromkeys(("recall", "matching_score"), "higher"),
}


@dataclass(frozen=True)
class Record:
    score: PairScore
    matching_score: float | None = None  # None without keypoints
    found: int = 0
    possible: int | None = None
    """How many true matches there are. None where they are not known, as under a pose alone."""
    has_given_features: bool = False


def measure_pair(scorer: Scorer, sample: Sample, matches: PairMatches) -> Record:
    (points0, points1), pairs = matches.keypoints, matches.indices
    score, found, possible = scorer.score(matches.points, sample), 0, None
    if "labels0" in sample:
        labels = np.asarray(sample["labels0"])
        found, possible = int((labels[pairs[:, 0]] == pairs[:, 1]).sum()), int((labels >= 0).sum())
    elif not score.protocol.name and (
        transfer := Transfer.of(sample, scorer.geometry_of(sample), points0, points1)
    ):
        # This way it does not matter which of several keypoints on one spot is matched.
        is_near = transfer.is_near(scorer.pixel_tolerance)
        found = int(is_near[pairs[:, 0], pairs[:, 1]].sum())
        possible = min(int(is_near.any(dim=n).sum()) for n in (0, 1))
    matching_score = score.right / max(1, len(points0))
    return Record(score, matching_score, found, possible, "features0" in sample)


def summarize_pairs(records: Sequence[Record]) -> dict[str, float]:
    """Means over the pairs. `f1` is that of the mean precision and the mean recall."""
    shared = metrics.summarize_scores([record.score for record in records])
    own = {"precision": shared["precision"]}
    recalls = [min(1, r.found / max(1, r.possible)) for r in records if r.possible is not None]
    if recalls:
        recall = statistics.fmean(recalls)
        own = {"f1": statistics.harmonic_mean([own["precision"], recall]), **own, "recall": recall}
    if scores := [r.matching_score for r in records if r.matching_score is not None]:
        own["matching_score"] = statistics.fmean(scores)
    return own | shared
