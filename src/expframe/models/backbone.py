"""Any of timm's models, or a backbone of transformers, as a pyramid of feature maps."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from expframe.data.pixels import for_channels
from expframe.data.transforms import Size
from expframe.errors import InputError
from expframe.models.hub_backbone import HubFeatures, evenly_spaced_layers
from expframe.models.layers import resize
from expframe.models.timm_models import create_timm_model, normalisation_of
from expframe.models.trunks import tables_and_tokens
from expframe.utils.locations import HUB_PREFIX

_MAX_STRIDE = 32


class Backbone(nn.Module):
    """Maps images in 0..1 to one feature map for each of `strides`.

    Stages beyond `max_stride` keep their input's resolution, without dilation. The maps of a model
    that has other strides, such as a plain ViT, are resized to fit. With `native` they stay as they
    are, and a plain ViT gives evenly spaced layers in place of its last ones.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        pretrained: bool,
        strides: Sequence[int],
        max_stride: int = _MAX_STRIDE,
        image_size: Size | None = None,
        options: Mapping[str, Any] | None = None,
        key: str = "model.backbone",
        channels: int = 3,
        native: bool = False,
    ) -> None:
        super().__init__()
        options = dict(options or {})
        # Counted from the last stage, because models differ in how many they have.
        stages = [-1 - round(math.log2(_MAX_STRIDE / stride)) for stride in strides]
        self.strides, self._is_native = [min(stride, max_stride) for stride in strides], native
        self.net: Any
        if name.startswith(HUB_PREFIX):
            if channels != 3:
                raise InputError(f"{name} takes RGB, and not {channels} channels. Use timm's.", key)
            self.net = HubFeatures(key, name.removeprefix(HUB_PREFIX), pretrained, stages, options)
            self.channels: list[int] = self.net.channels
            self._native_strides = [0] * len(strides)  # not known
        else:
            options |= {"features_only": True, "out_indices": stages}
            try:
                self.net = create_timm_model(key, name, pretrained, image_size, channels, **options)
            except (AssertionError, IndexError) as error:
                raise InputError(
                    f"{key}: {name} has no stages of strides {list(strides)}. Choose another.", key
                ) from error
            self.channels = self.net.feature_info.channels()
            self._native_strides = self.net.feature_info.reduction()
            if (
                native
                and len({(s["reduction"], s["num_chs"]) for s in self.net.feature_info.info}) == 1
            ):
                self.net.out_indices = evenly_spaced_layers(len(self.net.feature_info), len(stages))
            if max_stride < strides[-1]:
                self._remove_late_strides(max_stride)
        for part, values in zip(("mean", "std"), normalisation_of(self.net), strict=True):
            tensor = torch.tensor(for_channels(values, channels)).view(-1, 1, 1)
            self.register_buffer(part, tensor, persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = list(self.net((images - self.mean) / self.std))
        if getattr(self.net, "output_fmt", None) == "NHWC":
            maps = [features.permute(0, 3, 1, 2) for features in maps]
        for n, stride in enumerate(self.strides):
            if stride != self._native_strides[n] and not self._is_native:
                maps[n] = resize(maps[n], [math.ceil(side / stride) for side in images.shape[-2:]])
        return maps

    def trunk_modules(self) -> list[nn.Module]:
        return [self.net]

    def no_weight_decay(self) -> set[str]:
        return tables_and_tokens(self)

    def _remove_late_strides(self, max_stride: int) -> None:
        """Sets the strides beyond `max_stride` to 1, if they are all in padded convolutions, as in
        ResNets and MobileNets. For any other network, `forward` resizes the maps instead."""
        stages = self.net.feature_info.info
        kept = [stage["module"] for stage in stages if stage["reduction"] <= max_stride]
        names, modules = zip(*self.net.named_modules(), strict=True)
        if not kept or kept[-1] not in names:
            return
        last = max(n for n, name in enumerate(names) if f"{name}.".startswith(f"{kept[-1]}."))
        layers = (module for module in modules[last + 1 :] if not list(module.children()))
        strided = [layer for layer in layers if getattr(layer, "stride", 1) in (2, (2, 2))]
        if strided and all(type(m) is nn.Conv2d and m.kernel_size[0] % 2 for m in strided):
            for convolution in strided:
                convolution.stride = (1, 1)
            self._native_strides = [min(stride, max_stride) for stride in self._native_strides]
