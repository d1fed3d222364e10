"""RAFT (Teed and Deng, ECCV 2020), from torchvision."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor
from torchvision.models import get_model, get_model_weights
from torchvision.models.optical_flow import RAFT

from expframe import InputError
from expframe.errors import suggest
from expframe.tasks.dense_matching.flow import resize_flow, resize_images

_STRIDE, _MIN_SIDE = 8, 128


class Raft(RAFT):  # type: ignore[misc]
    """It has the keys of torchvision's files. `weights` names the set that `pretrained` fetches.
    The default has seen neither Sintel nor KITTI, so it can be scored on their public flow."""

    def __init__(
        self,
        size: Literal["large", "small"] = "large",
        pretrained: bool = False,
        weights: str = "C_T_V2",
        iterations: PositiveInt = 12,
        eval_iterations: PositiveInt = 12,
        max_side: PositiveInt | None = 1280,
    ) -> None:
        if weights not in (known := get_model_weights(f"raft_{size}").__members__):
            message = f"model.weights: torchvision has no '{weights}'. {suggest(weights, known)}"
            raise InputError(message, "model.weights")
        try:
            built = get_model(f"raft_{size}", weights=weights if pretrained else None)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"Cannot fetch {known[weights].url}: {error}\nCheck the connection, or set "
                "model.pretrained=false and give that file as init.weights."
            ) from error
        super().__init__(**dict(built.named_children()))
        self.iterations, self.eval_iterations, self.max_side = iterations, eval_iterations, max_side
        self.is_published = pretrained

    def forward(self, target: Tensor, source: Tensor) -> list[Tensor]:
        """The flow after each iteration. The images are padded evenly, as by RAFT's authors."""
        height, width = target.shape[2:]
        rows, columns = (max(_MIN_SIDE - side, -side % _STRIDE) for side in (height, width))
        top, left = rows // 2, columns // 2
        margins = left, columns - left, top, rows - top
        first, second = (F.pad(2 * image - 1, margins, "replicate") for image in (target, source))
        iterations = self.iterations if self.training else self.eval_iterations
        flows = super().forward(first, second, iterations)
        self.corr_block.corr_pyramid = []  # it is large, and would keep the model from being copied
        return [flow[..., top : top + height, left : left + width].float() for flow in flows]

    def estimate(self, target: Tensor, source: Tensor) -> dict[str, Tensor]:
        """Memory grows with the square of the pixels, so images are shrunk to `max_side`."""
        size = target.shape[2:]
        scale = min(1, (self.max_side or torch.inf) / max(size))
        shrunk = [max(1, round(side * scale)) for side in size]
        flow = self(resize_images(target, shrunk), resize_images(source, shrunk))[-1]
        return {"flow": flow if scale == 1 else resize_flow(flow, size)}
