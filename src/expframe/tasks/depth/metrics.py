"""One image's depth errors, under the protocol of Eigen et al. (2014) and Garg et al. (2016)."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from expframe.models.layers import resize

Crop = Literal["none", "garg", "eigen", "nyu", "kitti_benchmark"]

DIRECTIONS: dict[str, Literal["higher", "lower"]] = {
    **dict.fromkeys(("abs_rel", "sq_rel", "rmse", "rmse_log", "silog"), "lower"),
    **dict.fromkeys(("delta1", "delta2", "delta3"), "higher"),
    "rel_error_percent": "lower",
}
# Top, bottom, left and right, as shares of the sides.
_CROPS = {
    "none": (0, 1, 0, 1),
    "garg": (0.40810811, 0.99189189, 0.03594771, 0.96405229),
    "eigen": (0.3324324, 0.91351351, 0.0359477, 0.96405229),
}


@dataclass(frozen=True)
class Protocol:
    min_depth: float
    max_depth: float
    crop: Crop
    median_scaling: bool
    size: tuple[int, int] | None
    """(height, width) at which to compare. None: the target's own."""

    def errors(self, prediction: Tensor, target: Tensor) -> dict[str, float] | None:
        """None if no pixel is valid."""
        if self.size is not None:
            target = F.interpolate(target[None, None], self.size, mode="nearest-exact")[0, 0]
        prediction = resize(prediction[None, None], target.shape)[0, 0]
        valid = torch.zeros_like(target, dtype=torch.bool)
        valid[crop_window(self.crop, *target.shape)] = True
        valid &= (target > self.min_depth) & (target <= self.max_depth)
        if not valid.any():
            return None
        prediction, target = prediction.double(), target.double()
        raw = ((prediction - target).abs() / target)[target > 0]
        guess, truth = prediction[valid], target[valid]
        if self.median_scaling:
            guess = guess * _median(truth) / _median(guess).clamp(min=self.min_depth)
        guess = guess.clamp(self.min_depth, self.max_depth)
        error, log_error = guess - truth, (guess / truth).log()
        ratio = torch.maximum(guess / truth, truth / guess)
        figures = {
            "abs_rel": (error.abs() / truth).mean(),
            "sq_rel": (error.square() / truth).mean(),
            "rmse": error.square().mean().sqrt(),
            "rmse_log": log_error.square().mean().sqrt(),
            "silog": 100 * log_error.std(correction=0),
            **{f"delta{k}": (ratio < 1.25**k).double().mean() for k in (1, 2, 3)},
            "rel_error_percent": 100 * raw.mean(),  # with no crop, cap or scaling
        }
        return {name: float(value) for name, value in figures.items()}


def crop_window(crop: Crop, height: int, width: int) -> tuple[slice, slice]:
    if crop == "nyu":  # stated for 480 x 640
        rows, columns = (
            (n * height // 480 for n in (45, 471)),
            (n * width // 640 for n in (41, 601)),
        )
        return slice(*rows), slice(*columns)
    if crop == "kitti_benchmark":
        left = max(0, width - 1216) // 2
        return slice(max(0, height - 352), height), slice(left, left + 1216)
    top, bottom, begin, end = _CROPS[crop]
    return slice(int(top * height), int(bottom * height)), slice(
        int(begin * width), int(end * width)
    )


def _median(values: Tensor) -> Tensor:
    """As NumPy's: torch's takes the lower of two middle values."""
    return (values.median() - (-values).median()) / 2
