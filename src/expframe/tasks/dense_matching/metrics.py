"""Flow metrics: end-point error, PCK, KITTI's outlier rate, and the quality of the confidence."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

DIRECTIONS: dict[str, Literal["higher", "lower"]] = {
    "aepe": "lower",
    **dict.fromkeys(("pck1", "pck3", "pck5"), "higher"),
    "fl": "lower",
    "ause": "lower",
    "aepe_confident_half": "lower",
}

_STEPS = 50


@dataclass(frozen=True)
class FlowRecord:
    pixels: int
    counts: dict[str, int]
    """Pixel counts, which are summed over the data set."""
    means: dict[str, float]
    """Means over this pair, which are averaged over the pairs."""


def measure_flow(
    flow: Tensor, confidence: Tensor | None, truth: Tensor, valid: Tensor
) -> FlowRecord | None:
    """None if no pixel is valid."""
    if not valid.any():
        return None
    errors = (flow - truth)[:, valid].double().norm(dim=0).numpy()
    lengths = truth[:, valid].double().norm(dim=0).numpy()
    counts = {f"pck{limit}": int((errors <= limit).sum()) for limit in (1, 3, 5)}
    counts["fl"] = int(((errors > 3) & (errors > 0.05 * lengths)).sum())
    means = {"aepe": float(errors.mean())}
    if confidence is not None:
        curve = _sparsification_curve(errors, -confidence[valid].numpy())
        oracle = _sparsification_curve(errors, errors)
        means["ause"] = float(abs(np.trapezoid(curve - oracle, dx=1 / _STEPS)) / (oracle[0] or 1))
        means["aepe_confident_half"] = float(curve[_STEPS // 2])
    return FlowRecord(len(errors), counts, means)


def _sparsification_curve(errors: NDArray[Any], uncertainty: NDArray[Any]) -> NDArray[Any]:
    """The mean error without the most uncertain 0%, 2%, ... 100% (Ilg et al., ECCV 2018). Pixels of
    equal uncertainty are removed together."""
    order = np.argsort(uncertainty, kind="stable")
    thresholds = np.quantile(uncertainty, 1 - np.arange(_STEPS) / _STEPS, method="inverted_cdf")
    kept = np.searchsorted(uncertainty[order], thresholds, side="right")
    return np.append(errors[order].cumsum()[kept - 1] / kept, 0)


def summarize_flows(records: Sequence[FlowRecord]) -> dict[str, float]:
    pixels, first = sum(record.pixels for record in records), records[0]
    metrics = {name: sum(r.counts[name] for r in records) / pixels for name in first.counts}
    metrics |= {name: statistics.fmean(r.means[name] for r in records) for name in first.means}
    return {name: metrics[name] for name in DIRECTIONS if name in metrics}
