"""One of transformers' backbones as a list of feature maps."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from expframe.errors import InputError, abridge
from expframe.models.hub import find_source, normalisation_by


def evenly_spaced_layers(layers: int, count: int) -> list[int]:
    """Counted from 0, and ending with the last."""
    return [layers * (n + 1) // count - 1 for n in range(count)]


class HubFeatures(nn.Module):
    """`stages` are counted from the last, as -1. A plain ViT gives as many evenly spaced layers.
    It resamples its table of positions in its own way, which is not timm's."""

    def __init__(
        self, key: str, name: str, pretrained: bool, stages: list[int], options: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.hub_source = source = find_source(key, name)
        self.pretrained, config = pretrained, source.load("AutoConfig")
        from transformers import MODEL_FOR_BACKBONE_MAPPING

        if type(config) not in MODEL_FOR_BACKBONE_MAPPING:
            raise InputError(
                f"{key}: transformers has no backbone for {name}. Choose another.", key
            )
        if unknown := [option for option in options if not hasattr(config, option)]:
            raise InputError(f"model.options: {name} has no setting {abridge(unknown)}. Drop it.")
        config.update(dict(options))
        layers = config.stage_names[1:]  # without the stem
        if len(layers) == getattr(config, "num_hidden_layers", None):
            stages = evenly_spaced_layers(len(layers), len(stages))
        config.out_features = [layers[stage] for stage in stages]
        self.model, missing = source.network("AutoBackbone", config, pretrained)
        if len(missing) > len(self.model.state_dict()) / 2:  # a few norms are the backbone's own
            raise InputError(
                f"{key}: the weights of {name} are no backbone's. Choose another.", key
            )
        self.pretrained_cfg = normalisation_by(source.load("AutoImageProcessor"), source)
        self.channels = list(self.model.channels)
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        return list(self.model(images).feature_maps)
