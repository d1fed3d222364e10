"""Learning curves, each setting's mean in a band of one standard deviation."""

import io
from collections.abc import Mapping, Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from expframe.report.estimates import Estimate
from expframe.report.groups import Group
from expframe.runs.result import epoch_figures

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"]


def draw_curves(groups: Sequence[Group], name: str) -> bytes | None:
    """As SVG. None if no run has this figure by epoch."""
    curves = [_curve(group, name) for group in groups]
    if not any(curves):
        return None
    axes = (figure := Figure(figsize=(5.4, 3.2))).add_subplot()
    figure.subplots_adjust(left=0.13, right=0.98, bottom=0.15, top=0.96)
    for curve, colour in zip(curves, COLOURS, strict=False):
        epochs, points = list(curve), curve.values()
        low, high = ([p.mean + side * (p.spread or 0) for p in points] for side in (-1, 1))
        axes.fill_between(epochs, low, high, color=colour, alpha=0.18, linewidth=0, gid="band")
        marker = "o" if len(epochs) < 20 else ""
        axes.plot(epochs, [p.mean for p in points], color=colour, marker=marker, markersize=3)
    axes.set_xlabel("epoch")
    axes.set_ylabel(name, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    with rc_context({"svg.hashsalt": "expframe"}):  # the same runs give the same file
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return svg.getvalue()


def _curve(group: Group, name: str) -> Mapping[int, Estimate]:
    by_epoch: dict[int, list[float]] = {}
    for run in group.runs:
        for epoch, figures in enumerate(epoch_figures(run.result), start=1):
            if (value := figures.get(name)) is not None:
                by_epoch.setdefault(epoch, []).append(value)
    return {epoch: own for epoch in sorted(by_epoch) if (own := Estimate.of(by_epoch[epoch]))}
