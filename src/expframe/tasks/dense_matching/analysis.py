"""For `expframe analyze`: the error of a flow, by how far the pixels truly move."""

from typing import Any

from torch import Tensor

from expframe.interfaces.findings import Bins
from expframe.matching.analysis import DISPLACEMENTS

FLOW_BY_DISPLACEMENT = Bins(
    "Flow by displacement",
    "Over all pixels whose flow is known, by its true length.",
    "pixels",
    "count",
    DISPLACEMENTS,
    ["end-point error", "within 1 px", "within 3 px"],
)


def flow_sums(predicted: Tensor, true: Tensor, valid: Tensor) -> Any:
    errors, lengths = (flow[:, valid].norm(dim=0) for flow in (predicted - true, true))
    return FLOW_BY_DISPLACEMENT.sums(lengths, errors, errors <= 1, errors <= 3)
