"""Any of timm's models as a pyramid of feature maps."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from expframe.data.pixels import for_channels
from expframe.data.transforms import Size
from expframe.errors import InputError
from expframe.models.layers import resize
from expframe.models.timm_models import create_timm_model, normalisation_of

_MAX_STRIDE = 32


class Backbone(nn.Module):
    """Maps images in 0..1 to one feature map for each of `strides`.

    Stages beyond `max_stride` keep their input's resolution, without dilation. The maps of a model
    that has other strides, such as a plain ViT, are resized to fit.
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
    ) -> None:
        super().__init__()
        # Counted from the last stage, because models differ in how many they have.
        stages = [-1 - round(math.log2(_MAX_STRIDE / stride)) for stride in strides]
        try:
            self.net = create_timm_model(
                key,
                name,
                pretrained,
                image_size,
                channels,
                features_only=True,
                out_indices=stages,
                **(options or {}),
            )
        except (AssertionError, IndexError) as error:
            raise InputError(
                f"{key}: {name} has no stages of strides {list(strides)}. Choose another.", key
            ) from error
        self.channels: list[int] = self.net.feature_info.channels()
        self.strides = [min(stride, max_stride) for stride in strides]
        self._native_strides: list[int] = self.net.feature_info.reduction()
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
            if stride != self._native_strides[n]:
                maps[n] = resize(maps[n], [math.ceil(side / stride) for side in images.shape[-2:]])
        return maps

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
