"""torchvision's detectors behind the detection task."""

import inspect
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

from expframe.data.transforms import Size
from expframe.models.backbone import Backbone
from expframe.tasks.detection.suppression import Detections


class _Pyramid(nn.Module):
    def __init__(self, backbone: Backbone, width: int) -> None:
        super().__init__()
        self.trunk, self.out_channels = backbone, width
        self.pyramid = FeaturePyramidNetwork(backbone.channels, width, LastLevelMaxPool())

    def forward(self, images: Tensor) -> Any:
        return self.pyramid(OrderedDict((str(n), m) for n, m in enumerate(self.trunk(images))))


class FasterRcnn(nn.Module):
    """Faster R-CNN (Ren et al., 2015) with a feature pyramid on a timm backbone. The images of a
    batch may differ in size. `options` go to timm, and `detector` to torchvision's `FasterRCNN`."""

    needs_targets = True

    def __init__(
        self,
        num_classes: PositiveInt,
        backbone: str = "resnet50",
        pretrained: bool = False,
        pyramid_width: PositiveInt = 256,
        options: dict[str, Any] | None = None,
        detector: dict[str, Any] | None = None,
        image_size: Size | None = None,
        image_channels: PositiveInt = 3,
    ) -> None:
        super().__init__()
        arguments = inspect.signature(FasterRCNN).parameters
        known = [name for name in arguments if name.startswith(("rpn_", "box_"))]
        if unknown := sorted((detector or {}).keys() - known):  # torchvision would ignore it
            raise ValueError(f"detector.{unknown[0]} is not one of {', '.join(known)}.")
        trunk = Backbone(
            backbone, pretrained, [4, 8, 16, 32], 32, image_size, options, channels=image_channels
        )
        self.detector = FasterRCNN(
            _Pyramid(trunk, pyramid_width),
            num_classes + 1,
            image_mean=[0],  # the backbone normalises, and the transforms have resized
            image_std=[1],
            **(detector or {}),
        )
        self.detector.transform.resize = lambda image, target: (image, target)

    def forward(
        self, images: Sequence[Tensor], boxes: Sequence[Tensor], labels: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        """The losses, each pooled over the batch."""
        targets = [{"boxes": b, "labels": c + 1} for b, c in zip(boxes, labels, strict=True)]
        losses: dict[str, Tensor] = self.detector(list(images), targets)
        return losses

    def detect(self, images: Sequence[Tensor]) -> list[Detections]:
        """One at a time: in a batch, an image's padding would depend on the others."""
        with torch.autocast(images[0].device.type, enabled=False):  # 16 bits would round boxes
            results = [self.detector([image])[0] for image in images]
        return [{**result, "labels": result["labels"] - 1} for result in results]
