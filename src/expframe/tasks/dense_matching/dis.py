"""Dense inverse search (Kroeger et al., ECCV 2016), from OpenCV."""

from typing import Literal

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from expframe import InputError

_MIN_SIDE = 16


class Dis(nn.Module):
    def __init__(self, preset: Literal["ultrafast", "fast", "medium"] = "medium") -> None:
        super().__init__()
        self.preset = getattr(cv2, f"DISOPTICAL_FLOW_PRESET_{preset.upper()}")

    def estimate(self, target: Tensor, source: Tensor) -> dict[str, Tensor]:
        if min(target.shape[2:]) < _MIN_SIDE:
            raise InputError(f"DIS needs images of {_MIN_SIDE} pixels a side. Enlarge them.")
        flows = [
            cv2.DISOpticalFlow.create(self.preset).calc(_grey(first), _grey(second), None)  # type: ignore[call-overload]
            for first, second in zip(target, source, strict=True)
        ]
        return {"flow": torch.from_numpy(np.stack(flows)).permute(0, 3, 1, 2).to(target.device)}


def _grey(image: Tensor) -> np.ndarray:
    pixels = (image * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
