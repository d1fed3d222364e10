"""Bilinear sampling of feature maps, in a form whose gradient repeats to the bit on a GPU too."""

import torch
import torch.nn.functional as F
from torch import Tensor

from expframe.utils.device import needs_deterministic_form


def grid_sample(maps: Tensor, grid: Tensor) -> Tensor:
    """As `F.grid_sample` with its defaults: bilinear, 0 outside, and corners not aligned."""
    if needs_deterministic_form(maps) and torch.is_grad_enabled():
        return grid_sample_by_indexing(maps, grid)
    return F.grid_sample(maps, grid, align_corners=False)


def grid_sample_by_indexing(maps: Tensor, grid: Tensor) -> Tensor:
    """torch's backward kernel adds with atomics. That of indexing sorts the indices first."""
    count, channels, height, width = maps.shape
    x, y = (((grid[..., n] + 1) * side - 1) / 2 for n, side in enumerate((width, height)))
    (columns, column_weights), (rows, row_weights) = _neighbours(x, width), _neighbours(y, height)
    first_rows = height * torch.arange(count, device=maps.device)[:, None, None]
    pixels = (first_rows + rows[:, None]) * width + columns  # (2, 2, N, H, W)
    values = maps.permute(0, 2, 3, 1).reshape(-1, channels)[pixels]
    weights = row_weights[:, None] * column_weights
    return (values * weights[..., None]).sum(dim=(0, 1)).permute(0, 3, 1, 2)


def _neighbours(positions: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The two nearest pixels along one axis, and their weights, which are 0 outside the map."""
    before = positions.detach().floor()
    pixels, share = torch.stack([before, before + 1]), positions - before
    is_inside = (pixels >= 0) & (pixels < side)
    # Wrapped, not clamped: the backward pass adds up the gradients of one pixel one by one.
    return pixels.long() % side, torch.stack([1 - share, share]) * is_inside
