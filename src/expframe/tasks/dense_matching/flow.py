"""Flow, (N, 2, H, W) as (dx, dy) in pixels, lies on the target and points into the source:
target(x) = source(x + flow(x)). Pixel centres are at whole numbers."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from expframe.models.layers import resize


def pixel_grid(like: Tensor) -> Tensor:
    """(2, H, W): each pixel's own (x, y)."""
    rows, columns = (torch.arange(n, device=like.device) for n in like.shape[-2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy")).float()


def per_axis(size: Sequence[float], like: Tensor) -> Tensor:
    """A (height, width) as factors for a flow's two channels."""
    return torch.tensor([size[1], size[0]], dtype=torch.float32, device=like.device)[:, None, None]


def warp(source: Tensor, flow: Tensor) -> Tensor:
    """The source as the target sees it, with 0 where the flow leaves it."""
    places = (2 * (pixel_grid(flow) + flow) + 1) / per_axis(source.shape[2:], flow) - 1
    return F.grid_sample(source.float(), places.permute(0, 2, 3, 1), align_corners=False)


def resize_flow(flow: Tensor, size: Sequence[int]) -> Tensor:
    """The flow after both images were resized alike."""
    return resize(flow, size) * per_axis(size, flow) / per_axis(flow.shape[2:], flow)


def resize_known_flow(flow: Tensor, valid: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Likewise where only `valid` (N, H, W) pixels are known. No other enters a result."""
    weights = resize(valid[:, None].float(), size)
    known = resize_flow(flow.where(valid[:, None], 0), size)
    return known / weights.clamp(min=1e-6), weights[:, 0] > 1e-3


def into_resized_source(flow: Tensor, before: Sequence[int], after: Sequence[int]) -> Tensor:
    """The flow after the source alone was resized."""
    if tuple(before) == tuple(after):
        return flow
    grid = pixel_grid(flow)
    return (grid + flow + 0.5) * per_axis(after, flow) / per_axis(before, flow) - 0.5 - grid


def resize_images(images: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(images.shape[2:]) == tuple(size):
        return images
    return F.interpolate(images, tuple(size), mode="bilinear", antialias=True)
