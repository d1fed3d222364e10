"""Two evaluations of the same weights, sample by sample. No seed has a part in how they differ."""

import math
from collections.abc import Mapping

from expframe.errors import abridge
from expframe.runs.result import MetricValues
from expframe.runs.trace import unpack_predictions

# Rounding touches nearly every prediction, and tips a threshold or a ranking in a few.
_TIPPED_SHARE, _TIPPED_SHARE_ELSEWHERE = 0.2, 0.5


def evaluation_fault(
    old: str,
    new: str,
    figures: tuple[Mapping[str, float], MetricValues],
    rounding: float,
    is_same_machine: bool,
) -> str | None:
    """In words, what rounding does not explain. `old` and `new` are packed predictions."""
    pairs = list(zip(unpack_predictions(old), unpack_predictions(new), strict=False))
    touched = sum(before != after for before, after in pairs)
    changed = [str(n) for n, (a, b) in enumerate(pairs) if a.distance(b) > rounding]
    explained = _TIPPED_SHARE * touched if is_same_machine else _TIPPED_SHARE_ELSEWHERE * len(pairs)
    if len(changed) > explained:
        return (
            f"the same weights give other predictions for {len(changed)} of {len(pairs)} "
            f"validation samples (counted from 0: {abridge(changed, 5)})"
        )
    if not touched and is_same_machine and (names := changed_figures(*figures)):
        return f"the same predictions give another {', '.join(names)}"
    return None


def changed_figures(old: Mapping[str, float], new: MetricValues) -> list[str]:
    """A baseline keeps six digits."""
    return [
        name
        for name, value in new.items()
        if name in old and (value is None or not math.isclose(value, old[name], rel_tol=1e-5))
    ]
