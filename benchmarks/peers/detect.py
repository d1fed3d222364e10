"""torchvision's SSD under the transforms of its reference training, on expframe's trunk.

usage: detect.py BCCD_ROOT STEPS
"""

import json
import sys
from collections import OrderedDict
from pathlib import Path

import torch
from clock import Clock
from torchvision import tv_tensors
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.ssd import SSD
from torchvision.transforms import v2

from expframe.tasks.detection import ssd
from expframe.tasks.detection.voc import Voc

cells, own = Voc(Path(sys.argv[1])), ssd.SSD(num_classes=3, image_size=300)
transform = v2.Compose(
    [
        *(v2.ToImage(), v2.RandomPhotometricDistort(), v2.RandomZoomOut(), v2.RandomIoUCrop()),
        *(v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)),
        *(v2.SanitizeBoundingBoxes(), v2.ToPureTensor()),
    ]
)


class Trunk(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = own.features
        self.out_channels = [head.in_channels for head in own.box_heads]

    def forward(self, images):
        return OrderedDict((str(n), maps) for n, maps in enumerate(self.features(images)))


def example(index: int):
    sample = cells[index]
    size = sample["image"].size[::-1]
    boxes = tv_tensors.BoundingBoxes(sample["boxes"].float(), format="XYXY", canvas_size=size)
    return transform(sample["image"], {"boxes": boxes, "labels": sample["labels"] + 1})


defaults = DefaultBoxGenerator([[2]] * len(own.levels))  # four boxes a cell, as in expframe's
model = SSD(Trunk(), defaults, (300, 300), 4, image_mean=[0] * 3, image_std=[1] * 3)
optimizer, clock = torch.optim.AdamW(model.parameters(), 1e-3), Clock()
for chosen in torch.randperm(len(cells)).split(8)[: int(sys.argv[2])]:
    images, targets = zip(*map(example, chosen.tolist()), strict=True)
    optimizer.zero_grad()
    sum(model(list(images), list(targets)).values()).backward()
    optimizer.step()
    clock.tick(len(chosen))
print(json.dumps(clock.figures))
