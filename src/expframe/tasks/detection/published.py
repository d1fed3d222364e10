"""The weights of NVIDIA's SSD300, from its own files."""

from collections.abc import Mapping

from torch import Tensor

from expframe.interfaces.published import PublishedWeights, renamed, without_prefix
from expframe.tasks.detection.ssd import SSD300

_TRUNK = {0: "conv1", 1: "bn1", 4: "layer1", 5: "layer2", 6: "layer3"}
_NAMES = {
    **{
        rf"^feature_extractor\.feature_extractor\.{position}\.": f"features.backbone.net.{name}."
        for position, name in _TRUNK.items()
    },
    r"^additional_blocks\.": "features.extras.",
    r"^loc\.": "box_heads.",
    r"^conf\.": "class_heads.",
}


def recognise_detector(weights: Mapping[str, Tensor]) -> PublishedWeights | None:
    if (own := without_prefix(weights, "additional_blocks.4.3.weight")) is None:
        return None
    return PublishedWeights("NVIDIA's SSD300", renamed(own, _NAMES), SSD300, "model=nvidia_ssd300")
