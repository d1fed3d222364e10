"""A flow's confident matches, by which it is scored on a homography or a pose."""

import numpy as np
from torch import Tensor

from expframe.data.posed.cameras import Size
from expframe.matching.geometry import MatchedPoints
from expframe.utils.seeding import generator

_STRIDE = 4  # that of the networks' finest level


def confident_matches(
    flow: Tensor, confidence: Tensor | None, source_size: Size, threshold: float, limit: int
) -> MatchedPoints:
    """At most `limit`, drawn evenly from those that land in the source with more confidence than
    `threshold`. The most confident alone would all lie in a few spots."""
    starts = np.indices(flow.shape[1:])[::-1, ::_STRIDE, ::_STRIDE].reshape(2, -1).T
    columns, rows = starts.T
    ends = starts + flow.numpy()[:, rows, columns].T
    scores = np.ones(len(starts)) if confidence is None else confidence.numpy()[rows, columns]
    is_inside = ((ends >= 0) & (ends <= np.array(source_size) - 1)).all(axis=1)
    kept = generator("matches").permutation(np.flatnonzero(is_inside & (scores > threshold)))
    return MatchedPoints(starts.astype(np.float64), ends, scores)[kept[:limit]]
