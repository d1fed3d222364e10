"""SSD's default boxes (anchors), and boxes as offsets from them, relative to the image size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torchvision.ops import box_convert

_CENTRE_VARIANCE, _SIZE_VARIANCE = 0.1, 0.2
_MAX_LOG_SCALE = math.log(1000)


@dataclass(frozen=True)
class Level:
    """The boxes of one feature map, in pixels."""

    step: float
    size: float
    next_size: float
    ratios: tuple[float, ...]

    @property
    def shapes(self) -> list[tuple[float, float]]:
        """(width, height) of each box of a cell."""
        between = math.sqrt(self.size * self.next_size)
        shapes = [(self.size, self.size), (between, between)]
        for ratio in self.ratios:
            long, short = self.size * math.sqrt(ratio), self.size / math.sqrt(ratio)
            shapes += [(long, short), (short, long)]
        return shapes


@lru_cache(maxsize=16)
def default_boxes(
    levels: Sequence[Level],
    grids: Sequence[tuple[int, ...]],
    image_size: tuple[int, ...],
    device: torch.device | None = None,
) -> Tensor:
    """(D, 4) as centre and size, by level, then shape, then row, then column."""
    boxes = []
    for level, (rows, columns) in zip(levels, grids, strict=True):
        y, x = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
        centres = (torch.stack([x, y], dim=-1).view(-1, 2) + 0.5) * level.step
        boxes += [torch.cat([centres, torch.tensor(s).expand_as(centres)], 1) for s in level.shapes]
    height, width = image_size
    return (torch.cat(boxes) / torch.tensor([width, height] * 2)).clamp(0, 1).to(device)


def encode(corners: Tensor, defaults: Tensor) -> Tensor:
    centre, size = box_convert(corners, "xyxy", "cxcywh").split(2, dim=-1)
    default_centre, default_size = defaults.split(2, dim=-1)
    shift = (centre - default_centre) / (_CENTRE_VARIANCE * default_size)
    return torch.cat([shift, (size / default_size).log() / _SIZE_VARIANCE], dim=-1)


def decode(offsets: Tensor, defaults: Tensor) -> Tensor:
    """The corners that `encode` would turn into `offsets`."""
    shift, log_scale = offsets.split(2, dim=-1)
    default_centre, default_size = defaults.split(2, dim=-1)
    centre = default_centre + shift * _CENTRE_VARIANCE * default_size
    size = default_size * (log_scale * _SIZE_VARIANCE).clamp(max=_MAX_LOG_SCALE).exp()
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)
