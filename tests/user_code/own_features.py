"""A user's own keypoints."""

import torch
import torch.nn.functional as F
from torch import nn


class Peaks(nn.Module):
    """The strongest responses of random filters, which also describe them."""

    def __init__(self, radius=4):
        super().__init__()
        self.filters = nn.Conv2d(3, 128, 2 * radius + 1, padding=radius)

    def forward(self, image, limit):
        maps = self.filters(image - 0.5)
        scores, places = maps[0].flatten().topk(limit)
        keypoints = torch.stack([places % image.shape[2], places // image.shape[2]], dim=1)
        descriptors = F.normalize(maps.flatten(1).T[places])
        return {"keypoints": keypoints, "descriptors": descriptors, "scores": scores}


class Transposed(Peaks):
    def forward(self, image, limit):
        found = super().forward(image, limit)
        return found | {"descriptors": found["descriptors"].T}
