"""LoFTR (Sun et al., CVPR 2021), from kornia. It needs no keypoints, and does not train here."""

import copy
from typing import Any, Literal

from torch import Tensor, nn
from torchvision.transforms.v2.functional import rgb_to_grayscale

from expframe import Batch, InputError
from expframe.errors import require_extra
from expframe.utils.constraints import ProbabilityBelowOne

_MAX_CELL_PAIRS = 40_000**2  # two images of 1600 x 1600, for which one matrix takes 6.4 GB


class Loftr(nn.Module):
    def __init__(
        self,
        variant: Literal["outdoor", "indoor", "indoor_new"] = "outdoor",
        pretrained: bool = False,
        min_confidence: ProbabilityBelowOne = 0.2,
    ) -> None:
        super().__init__()
        require_extra("kornia", "model=loftr")
        from kornia.feature.loftr.loftr import LoFTR, default_cfg

        self.variant, self.is_published = variant, pretrained
        settings: dict[str, Any] = copy.deepcopy(default_cfg)
        settings["coarse"]["temp_bug_fix"] = variant == "indoor_new"
        settings["match_coarse"]["thr"] = min_confidence
        try:
            self.matcher = LoFTR(variant if pretrained else None, settings)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"kornia cannot fetch LoFTR's weights: {error}\nCheck the connection, or set "
                "model.pretrained=false and give the authors' file as init.weights."
            ) from error

    def forward(self, batch: Batch) -> None:
        raise InputError("model=loftr does not train here. Set train.epochs=0.")

    def match(self, batch: Batch) -> list[tuple[Tensor, Tensor, Tensor]]:
        if "image0" not in batch:
            raise InputError("model=loftr takes images, and no keypoints. Set task.features=none.")
        return [self._match(*pair) for pair in zip(batch["image0"], batch["image1"], strict=True)]

    def _match(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if first[0].numel() * second[0].numel() / 64**2 > _MAX_CELL_PAIRS:
            raise InputError(
                "LoFTR compares every two places, and takes images of up to 1600 x 1600 pixels. "
                "Shrink them with task.protocol=megadepth_loftr, or in transforms.eval."
            )
        grey0, grey1 = (rgb_to_grayscale(image)[None] for image in (first, second))
        found = self.matcher({"image0": grey0, "image1": grey1})
        # Its pixels have their centres at halves.
        return found["keypoints0"] - 0.5, found["keypoints1"] - 0.5, found["confidence"]
