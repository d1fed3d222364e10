"""Two evaluations of the same weights, sample by sample. No seed has a part in how they differ."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from expframe.errors import abridge
from expframe.runs.result import MetricValues
from expframe.runs.trace import unpack_predictions

# Rounding touches nearly every prediction, and tips a threshold or a ranking in a few.
_TIPPED_SHARE, _TIPPED_SHARE_ELSEWHERE = 0.2, 0.5
# How far that may move a figure: by a few samples, or as far as RANSAC's luck does.
_TIPPED_SAMPLES, _TIPPED_FIGURE = 3, 0.01


class Evaluation(NamedTuple):
    predictions: str  # packed
    figures: Mapping[str, float]
    rounding: float


def evaluation_fault(
    old: Evaluation, new: Evaluation, monitor: str | None, rounds_alike: bool
) -> str | None:
    """In words, what rounding does not explain."""
    pairs = list(zip(*(unpack_predictions(one.predictions) for one in (old, new)), strict=False))
    rounding, touched = max(old.rounding, new.rounding), sum(a != b for a, b in pairs)
    changed = [str(n) for n, (a, b) in enumerate(pairs) if a.distance(b) > rounding]
    explained = _TIPPED_SHARE * touched if rounds_alike else _TIPPED_SHARE_ELSEWHERE * len(pairs)
    if len(changed) > explained:
        return (
            f"the same weights give other predictions for {len(changed)} of {len(pairs)} "
            f"validation samples (counted from 0: {abridge(changed, 5)})"
        )
    # Other sets' figures are named SET/metric, and their predictions are not kept.
    names = [name for name in changed_figures(old.figures, new.figures) if "/" not in name]
    if names and rounds_alike and not touched:
        return f"the same predictions give another {', '.join(names)}"
    if monitor in names:
        before, after = old.figures[monitor], new.figures[monitor]
        share = max(_TIPPED_SAMPLES / len(pairs), _TIPPED_FIGURE, rounding)
        if abs(after - before) > share * max(1, abs(before)):
            return f"the same weights score {after:.4f} in {monitor}, and scored {before:.4f}"
    return None


def changed_figures(old: Mapping[str, float], new: MetricValues) -> list[str]:
    """A baseline keeps six digits."""
    return [
        name
        for name, value in new.items()
        if name in old and (value is None or not math.isclose(value, old[name], rel_tol=1e-5))
    ]
