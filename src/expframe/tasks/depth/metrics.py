"""One image's depth errors, under the protocol of Eigen et al. (2014) and Garg et al. (2016)."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from expframe.models.layers import resize_map

Crop = Literal["none", "garg", "eigen", "nyu", "kitti_benchmark"]
Alignment = Literal["depth", "disparity"]

DIRECTIONS: dict[str, Literal["higher", "lower"]] = {
    **dict.fromkeys(("abs_rel", "sq_rel", "rmse", "rmse_log", "silog", "log10", "irmse"), "lower"),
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
class EvalProtocol:
    min_depth: float
    max_depth: float
    crop: Crop
    median_scaling: bool
    size: tuple[int, int] | None
    """(height, width) at which to compare. None for the target's size."""
    align: Alignment | None = None
    """In what the prediction gets the scale and the shift that fit the target best."""

    def errors(self, prediction: Tensor, target: Tensor) -> dict[str, float] | None:
        """Each metric for one image. None if no pixel is valid."""
        if (pixels := self.scored_pixels(prediction, target)) is None:
            return None
        prediction, target = self._at_one_size(prediction, target)
        (predicted, truth), prediction, target = pixels, prediction.double(), target.double()
        relative_error = ((prediction - target).abs() / target)[target > 0]
        error, log_error = predicted - truth, (predicted / truth).log()
        ratio = torch.maximum(predicted / truth, truth / predicted)
        metrics = {
            "abs_rel": (error.abs() / truth).mean(),
            "sq_rel": (error.square() / truth).mean(),
            "rmse": error.square().mean().sqrt(),
            "rmse_log": log_error.square().mean().sqrt(),
            "silog": 100 * log_error.std(correction=0),
            "log10": log_error.abs().mean() / math.log(10),
            "irmse": 1000 * (1 / predicted - 1 / truth).square().mean().sqrt(),  # per kilometre
            **{f"delta{k}": (ratio < 1.25**k).double().mean() for k in (1, 2, 3)},
            "rel_error_percent": 100 * relative_error.mean(),  # without crop, cap or scaling
        }
        return {name: float(value) for name, value in metrics.items()}

    def scored_pixels(self, prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor] | None:
        """The predicted and the true depths that count, scaled and capped."""
        if self.align == "disparity":  # before it is resized, since it may change its sign
            prediction = inverse(prediction)
        prediction, target = self._at_one_size(prediction, target)
        valid = torch.zeros_like(target, dtype=torch.bool)
        valid[crop_window(self.crop, *target.shape)] = True
        valid &= (target > self.min_depth) & (target <= self.max_depth)
        if not valid.any():
            return None
        predicted, truth = prediction[valid].double(), target[valid].double()
        if self.align == "disparity":
            predicted = 1 / _fitted(predicted, 1 / truth).clamp(min=1 / self.max_depth)
        elif self.align == "depth":
            predicted = _fitted(predicted, truth)
        elif self.median_scaling:
            predicted = predicted * _median(truth) / _median(predicted).clamp(min=self.min_depth)
        return predicted.clamp(self.min_depth, self.max_depth), truth

    def _at_one_size(self, prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        if self.size is not None:
            target = F.interpolate(target[None, None], self.size, mode="nearest-exact")[0, 0]
        return resize_map(prediction, target.shape), target


def crop_window(crop: Crop, height: int, width: int) -> tuple[slice, slice]:
    """The rows and columns that are scored."""
    if crop == "nyu":  # published for 480 x 640
        rows = slice(45 * height // 480, 471 * height // 480)
        return rows, slice(41 * width // 640, 601 * width // 640)
    if crop == "kitti_benchmark":
        margin = max(0, width - 1216) // 2
        return slice(max(0, height - 352), height), slice(margin, margin + 1216)
    top, bottom, left, right = _CROPS[crop]
    rows = slice(int(top * height), int(bottom * height))
    return rows, slice(int(left * width), int(right * width))


def inverse(values: Tensor) -> Tensor:
    """Between depth and disparity. What would be infinite is very large."""
    return (1 / values).clamp(-1e12, 1e12)


def _fitted(values: Tensor, truth: Tensor) -> Tensor:
    """With the scale and the shift of least squares (Ranftl et al., 2020)."""
    centred = values - values.mean()
    scale = (centred * truth).sum() / centred.square().sum().clamp(min=1e-300)
    return centred * scale + truth.mean()


def _median(values: Tensor) -> Tensor:
    """The mean of the two middle values, as in NumPy. torch's median takes the lower one."""
    return (values.median() - (-values).median()) / 2
