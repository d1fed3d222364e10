"""transformers' depth networks, such as Depth Anything. Images are RGB in 0..1."""

from typing import Literal

from pydantic import PositiveInt
from torch import Tensor

from expframe.models.hub_model import HubModel

_MIN_DISPARITY = 1e-3


class HubDepth(HubModel):
    """`output` says what the network gives: metres, their inverse, or that up to an unknown scale
    and shift. `auto` goes by its config."""

    def __init__(
        self,
        name: str,
        output: Literal["auto", "depth", "disparity", "relative_disparity"] = "auto",
        pretrained: bool = True,
        image_channels: PositiveInt = 3,
    ) -> None:
        super().__init__("AutoModelForDepthEstimation", name, pretrained, image_channels)
        self.require_whole_view()
        config = self.net.config
        kind = getattr(config, "depth_estimation_type", None)
        if output == "auto":
            is_metric = kind == "metric" or config.model_type in ("glpn", "zoedepth")
            output = "depth" if is_metric else "relative_disparity"
        self.output, self.is_relative = output, output == "relative_disparity"

    def forward(self, images: Tensor) -> Tensor:
        values: Tensor = self.call_net((images - self.mean) / self.std).predicted_depth.float()
        return values if self.output == "depth" else 1 / values.clamp(min=_MIN_DISPARITY)
