"""For `expframe analyze`: how right matches are, by how far they reach."""

from typing import Any

import numpy as np

from expframe.data.io.image_pairs import project
from expframe.interfaces.findings import Bins
from expframe.interfaces.task import Sample
from expframe.matching.geometry import MatchedPoints
from expframe.matching.scoring import Scorer

DISPLACEMENTS = (0, 1, 2, 5, 10, 20, 40, 80, 160, 320)

MATCHES_BY_DISPLACEMENT = Bins(
    "Matches by displacement",
    "How far the point moves: truly under a homography, and otherwise as it was matched.",
    "pixels",
    "matches",
    DISPLACEMENTS,
    ["precision"],
)


def displacement_sums(scorer: Scorer, matches: MatchedPoints, sample: Sample) -> Any:
    starts, ends = matches.points0, matches.points1
    if "homography" in sample:
        ends = project(starts, np.asarray(sample["homography"]))
    lengths = np.linalg.norm(ends - starts, axis=1)
    return MATCHES_BY_DISPLACEMENT.sums(lengths, scorer.is_right(matches, sample))
