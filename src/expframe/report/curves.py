"""Learning curves, each setting's mean in a band of one standard deviation."""

import io
import statistics
from collections.abc import Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from expframe.report.groups import Group
from expframe.runs.result import epoch_metrics

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"]


def curves_svg(groups: Sequence[Group], name: str) -> bytes | None:
    """None if no run has this metric by epoch."""
    curves = [_values_by_epoch(group, name) for group in groups]
    if not any(curves):
        return None
    axes = (figure := Figure(figsize=(5.4, 3.2))).add_subplot()
    figure.subplots_adjust(left=0.13, right=0.98, bottom=0.15, top=0.96)
    for curve, colour in zip(curves, COLOURS, strict=False):
        epochs = sorted(curve)
        means = [statistics.fmean(curve[epoch]) for epoch in epochs]
        stds = [statistics.stdev(curve[e]) if len(curve[e]) > 1 else 0 for e in epochs]
        low, high = ([m + side * s for m, s in zip(means, stds, strict=True)] for side in (-1, 1))
        axes.fill_between(epochs, low, high, color=colour, alpha=0.18, linewidth=0, gid="band")
        marker = "o" if len(epochs) < 20 else ""
        axes.plot(epochs, means, color=colour, marker=marker, markersize=3)
    axes.set_xlabel("epoch")
    axes.set_ylabel(name, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    with rc_context({"svg.hashsalt": "expframe"}):  # the same runs give the same file
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return svg.getvalue()


def _values_by_epoch(group: Group, name: str) -> dict[int, list[float]]:
    by_epoch: dict[int, list[float]] = {}
    for run in group.runs:
        for epoch, metrics in enumerate(epoch_metrics(run.result), start=1):
            if (value := metrics.get(name)) is not None:
                by_epoch.setdefault(epoch, []).append(value)
    return by_epoch
