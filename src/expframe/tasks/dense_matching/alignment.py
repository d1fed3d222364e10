"""Aligning a pair by the homography that its confident matches give."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from expframe.data.image_pairs import project
from expframe.tasks.dense_matching.flow import pixel_grid

_MIN_CONFIDENCE = 0.05


def fit_homography(flow: Tensor, confidence: Tensor) -> np.ndarray:
    """From every fourth pixel of one pair. The identity, if the matches give none that keeps the
    whole target in front of the camera."""
    grid, is_sure = pixel_grid(flow)[:, ::4, ::4], confidence[::4, ::4] > _MIN_CONFIDENCE
    starts, ends = (p[:, is_sure].T.cpu().numpy() for p in (grid, grid + flow[:, ::4, ::4]))
    matrix = cv2.findHomography(starts, ends, cv2.RANSAC, 1.0)[0] if len(starts) >= 4 else None
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * flow.shape[:0:-1]
    is_sound = matrix is not None and (corners @ matrix[2, :2] + matrix[2, 2] > 0.1).all()
    return np.asarray(matrix) if is_sound else np.eye(3)


def followed_by(flow: Tensor, homographies: Sequence[np.ndarray]) -> Tensor:
    grid = pixel_grid(flow)
    places = (grid + flow).permute(0, 2, 3, 1).cpu().numpy()
    mapped = [project(own, matrix) for own, matrix in zip(places, homographies, strict=True)]
    return torch.from_numpy(np.stack(mapped)).permute(0, 3, 1, 2).to(flow) - grid
