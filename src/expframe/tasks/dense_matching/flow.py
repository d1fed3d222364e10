"""Warping by a flow, resizing it, and combining it with a homography.

A flow (N, 2, H, W) is (dx, dy) in pixels. It lies on the target and points into the source:
target(x) = source(x + flow(x)). Pixel centres are at whole numbers.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from expframe.data.io.image_pairs import project
from expframe.models.layers import resize
from expframe.models.sampling import grid_sample
from expframe.utils.tensors import constant


def pixel_grid(like: Tensor) -> Tensor:
    """(2, H, W): each pixel's (x, y)."""
    rows, columns = (torch.arange(n, device=like.device).float() for n in like.shape[-2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))


def xy_factors(size: Sequence[float], like: Tensor) -> Tensor:
    """A (height, width) as (2, 1, 1) factors for a flow's x and y channels."""
    return constant([size[1], size[0]], like.device)[:, None, None]


def warp(source: Tensor, flow: Tensor) -> Tensor:
    """Warps the source onto the target, with 0 where the flow points outside it."""
    return sample_at(source, pixel_grid(flow) + flow, source.shape[2:])


def sample_at(images: Tensor, points: Tensor, size: Sequence[int]) -> Tensor:
    """The `points` (N, 2, H, W) are in the pixels that the images would have at `size`."""
    normalised = (2 * points + 1) / xy_factors(size, points) - 1
    return grid_sample(images.float(), normalised.permute(0, 2, 3, 1))


def resize_flow(flow: Tensor, size: Sequence[int]) -> Tensor:
    """The flow after both images were resized alike."""
    return (resize(flow, size) * xy_factors(size, flow)).div_(xy_factors(flow.shape[2:], flow))


def resize_masked_flow(flow: Tensor, valid: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """`resize_flow` for a flow with a `valid` mask (N, H, W). Invalid pixels get no weight."""
    weights = resize(valid[:, None].float(), size)
    known = resize_flow(flow.where(valid[:, None], 0), size)
    return known / weights.clamp(min=1e-6), weights[:, 0] > 1e-3


def flow_to_resized_source(flow: Tensor, before: Sequence[int], after: Sequence[int]) -> Tensor:
    """The flow after the source alone was resized."""
    if tuple(before) == tuple(after):
        return flow
    grid = pixel_grid(flow)
    points = (grid + flow).add_(0.5).mul_(xy_factors(after, flow)).div_(xy_factors(before, flow))
    return points.sub_(0.5).sub_(grid)


def resize_images(images: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(images.shape[2:]) == tuple(size):
        return images
    return F.interpolate(images, tuple(size), mode="bilinear", antialias=True)


def fit_homography(flow: Tensor, confidence: Tensor, min_confidence: float = 0.05) -> np.ndarray:
    """Fits one pair's homography to every fourth confident pixel. Falls back to the identity if
    there is none that keeps the whole target in front of the camera."""
    grid, is_kept = pixel_grid(flow)[:, ::4, ::4], confidence[::4, ::4] > min_confidence
    starts, ends = (p[:, is_kept].T.cpu().numpy() for p in (grid, grid + flow[:, ::4, ::4]))
    matrix = cv2.findHomography(starts, ends, cv2.RANSAC, 1.0)[0] if len(starts) >= 4 else None
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * flow.shape[:0:-1]
    is_valid = matrix is not None and (corners @ matrix[2, :2] + matrix[2, 2] > 0.1).all()
    return np.asarray(matrix) if is_valid else np.eye(3)


def apply_homographies(flow: Tensor, homographies: Sequence[np.ndarray]) -> Tensor:
    """The flow that applies `flow` and then each pair's homography."""
    grid = pixel_grid(flow)
    points = (grid + flow).permute(0, 2, 3, 1).cpu().numpy()
    mapped = [project(p, matrix) for p, matrix in zip(points, homographies, strict=True)]
    return torch.from_numpy(np.stack(mapped)).permute(0, 3, 1, 2).to(flow) - grid
