"""A sample's flow as tensors."""

import torch
from torch import Tensor

from expframe import InputError, Sample
from expframe.data.pixels import size_of
from expframe.data.posed.reprojection import Reprojection


def require_pair(sample: Sample) -> None:
    if "image0" not in sample or "image1" not in sample:
        raise InputError(f"A sample needs 'image0' and 'image1', and has {', '.join(sample)}.")


def has_flow(sample: Sample) -> bool:
    return "flow" in sample or {"depth0", "depth1", "pose", "K0", "K1"} <= sample.keys()


def flow_of(sample: Sample) -> tuple[Tensor, Tensor]:
    """The true flow, with 0 where it is unknown, and the mask of known pixels."""
    if "flow" not in sample:
        if (reprojection := Reprojection.of(sample)) is None:
            raise InputError(f"A sample needs its true 'flow', and has {', '.join(sample)}.")
        flow, valid = map(torch.from_numpy, reprojection.flow())
        return flow, valid
    flow, (width, height) = torch.as_tensor(sample["flow"]).float(), size_of(sample["image0"])
    if flow.shape != (2, height, width):
        raise InputError(
            f"The flow is {tuple(flow.shape)}, and must be (2, {height}, {width}) for its first "
            "image. Check that they belong together."
        )
    valid = flow.isfinite().all(dim=0) & torch.as_tensor(sample.get("valid", True)).bool()
    return flow.where(valid, 0), valid
