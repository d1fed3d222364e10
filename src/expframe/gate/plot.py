"""A picture of each tested metric's curve inside the baseline's band."""

import io
import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from expframe.gate.summaries import outcome_of
from expframe.runs.result import Comparison, Verdict

_BASELINE, _PASSED, _FAILED = "#4c78a8", "#2a8c4a", "#d1342f"


def verdict_png(verdict: Verdict) -> bytes:
    comparisons = verdict["comparisons"]
    names = [c["name"] for c in comparisons if c["limit"] is not None]
    columns = min(max(len(names), 1), 3)
    rows = max(math.ceil(len(names) / columns), 1)
    figure = Figure(figsize=(4.4 * columns, 3.2 * rows), layout="constrained")
    for number, name in enumerate(names, start=1):
        axes = figure.add_subplot(rows, columns, number)
        _draw(axes, [c for c in comparisons if c["name"] == name])
        if number == 1:
            figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(png := io.BytesIO(), format="png", dpi=100)
    return png.getvalue()


def _draw(axes: Axes, curve: Sequence[Comparison]) -> None:
    last, epochs = curve[-1], [c["epoch"] for c in curve]
    expected = [c["expected"] for c in curve]
    measured = [math.nan if c["measured"] is None else c["measured"] for c in curve]
    # A single epoch is stretched, or its band would have no width.
    band_epochs = [epochs[0] - 0.3, epochs[0] + 0.3] if len(curve) == 1 else epochs
    band_points = [curve[0], curve[0]] if len(curve) == 1 else curve
    low, high = zip(*(c["band"] for c in band_points), strict=True)
    axes.fill_between(band_epochs, low, high, color=_BASELINE, alpha=0.2, linewidth=0, label="luck")
    axes.plot(band_epochs, [c["expected"] for c in band_points], color=_BASELINE, label="baseline")
    colour = _PASSED if last["passed"] else _FAILED
    axes.plot(epochs, measured, "o-", color=colour, markersize=3.5, label="this run")
    axes.plot(epochs[-1:], [last["limit"] or 0], "_", color="black", markersize=16, label="limit")

    # The band of an early epoch can be wide enough to flatten all else.
    visible = [v for v in (*expected, *measured, *last["band"]) if math.isfinite(v)]
    padding = 0.12 * (max(visible) - min(visible)) or 1e-3
    axes.set_ylim(min(visible) - padding, max(visible) + padding)
    axes.set_title(f"{last['name']}: {outcome_of(last)}", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    if last["epoch"]:
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    else:
        axes.set_xticks([])
