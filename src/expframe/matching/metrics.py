"""From the scores of all pairs to precision, matching accuracy and the AUC of the estimates."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal

import numpy as np

from expframe.matching.protocols import BENCHMARKS, Protocol
from expframe.matching.scoring import ACCURACY_PIXELS, EPIPOLAR_LIMITS, PairScore, Scorer
from expframe.utils.digests import digest_of

_AUC_LIMITS = {"homography": (1, 3, 5, 10), "pose": (5, 10, 20)}
_HALVES = ("viewpoint", "illumination")
_OF_HOMOGRAPHIES = [f"{kind}{n}" for kind in ("homography_auc", "mma") for n in (1, 3, 5, 10)]

DIRECTIONS: dict[str, Literal["higher", "lower"]] = dict.fromkeys(
    [
        *(f"pose_auc{limit}" for limit in _AUC_LIMITS["pose"]),
        "homography_auc3",  # the first that a data set gives is monitored
        *_OF_HOMOGRAPHIES,
        "precision",
        *(f"precision_{name}" for name in EPIPOLAR_LIMITS),
        *(f"{half}_{name}" for half in _HALVES for name in _OF_HOMOGRAPHIES),
    ],
    "higher",
)


def summarize_scores(scores: Sequence[PairScore]) -> dict[str, float]:
    """Means over the pairs. The AUC is that of the best RANSAC threshold."""
    metrics = {"precision": fmean(score.right / max(1, score.matches) for score in scores)}
    for own in _by_protocol(scores).values():
        best = _best_threshold(own)
        for half, part in _with_halves(own).items():
            found = _mean_shares(part) | _aucs(part, best)
            metrics |= {f"{half}_{name}".removeprefix("all_"): v for name, v in found.items()}
    return {name: value for name, value in metrics.items() if name in DIRECTIONS}


def report_scores(scores: Sequence[PairScore], scorer: Scorer) -> dict[str, Any]:
    """For `Task.final_report`."""
    kinds = _by_protocol(scores)
    protocol, own = next(iter(kinds.items()))
    best, pairs = _best_threshold(own), sorted(score.pair_id or "" for score in scores)
    settings = scorer.describe(protocol)
    report: dict[str, Any] = {
        "protocol": settings,
        "scored_on": {"samples": digest_of(pairs) if all(pairs) else None, "protocol": settings},
        "mean_matches": fmean(score.matches for score in scores),
        "failed_pairs": sum(map(_count_failed, kinds.values())),
    }
    if name := scores[0].benchmark:
        family, published = BENCHMARKS[name]
        is_whole = len(scores) == published == len(set(pairs))
        report["benchmark"] = name if is_whole else f"{len(scores)} pairs of {family}"
    if len(thresholds := protocol.ransac_pixels) > 1:
        report["by_ransac_pixels"] = {f"{t:g}": _aucs(own, n) for n, t in enumerate(thresholds)}
        report["best_ransac_pixels"] = thresholds[best]
    if "mma1" in own[0].within:
        by_half = {half: _mean_shares(part) for half, part in _with_halves(own).items()}
        report["matching_accuracy"] = {
            half: [shares[f"mma{pixels}"] for pixels in ACCURACY_PIXELS]
            for half, shares in by_half.items()
        }
    return report


def exact_auc(errors: Sequence[float], limit: float) -> float:
    """The area under the cumulative distribution of the errors up to `limit`, scaled to 0..1."""
    below = np.sort([error for error in errors if error < limit])
    shares = np.arange(len(below) + 1) / len(errors)
    return float(np.trapezoid([*shares, shares[-1]], [0, *below, limit])) / limit


def _by_protocol(scores: Sequence[PairScore]) -> dict[Protocol, list[PairScore]]:
    """A data set of the user's may hold both homographies and poses."""
    protocols = dict.fromkeys(score.protocol for score in scores)
    return {p: [score for score in scores if score.protocol == p] for p in protocols}


def _with_halves(scores: list[PairScore]) -> dict[str, list[PairScore]]:
    halves = {half: [score for score in scores if score.half == half] for half in _HALVES}
    return {"all": scores} | (halves if all(halves.values()) else {})


def _mean_shares(scores: Sequence[PairScore]) -> dict[str, float]:
    names = [name for name in scores[0].within if all(name in score.within for score in scores)]
    return {name: fmean(score.within[name] for score in scores) for name in names}


def _aucs(scores: Sequence[PairScore], threshold: int) -> dict[str, float]:
    """The mean over the orders. A mean of the errors would let one failed order fail the pair."""
    truth, by_order = scores[0].protocol.truth, np.array([s.errors[threshold] for s in scores]).T
    return {
        f"{truth}_auc{limit}": fmean(exact_auc(errors, limit) for errors in by_order)
        for limit in _AUC_LIMITS[truth]
    }


def _count_failed(scores: Sequence[PairScore]) -> int:
    best = _best_threshold(scores)
    return sum(bool(np.isinf(score.errors[best]).all()) for score in scores)


def _best_threshold(scores: Sequence[PairScore]) -> int:
    """By the mean of the first three AUCs, as glue-factory chooses."""
    thresholds = range(len(scores[0].protocol.ransac_pixels))
    return max(thresholds, key=lambda n: fmean([*_aucs(scores, n).values()][:3]))
