"""A keypoint's label: its partner's index in the other image, or one of two marks."""

import numpy as np
import torch
from torch import Tensor

from expframe.tasks.sparse_matching.geometry import Homography

UNMATCHABLE, UNKNOWN = -1, -2


def label_by_homography(
    homography: Homography, keypoints: tuple[Tensor, Tensor], descriptors: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    """Partners are each other's nearest, within the tolerance in both images. A point is
    unmatchable with nothing within it in either."""
    points0, points1 = (points.numpy() for points in keypoints)
    if len(points0) == 0 or len(points1) == 0:
        return torch.full([len(points0)], UNMATCHABLE), torch.full([len(points1)], UNMATCHABLE)
    back = Homography(np.linalg.inv(homography.matrix), homography.size, homography.tolerances)
    forward, backward = homography.distances(points0, points1), back.distances(points1, points0).T
    limit, error = homography.tolerances.pixels, torch.maximum(forward, backward)
    # SIFT puts several keypoints on one spot, and only their descriptors tell them apart.
    cost = (error + limit * torch.cdist(*descriptors)).where(error < limit, torch.inf)
    is_near = torch.minimum(forward, backward) < limit
    return _labels_of_rows(cost, is_near), _labels_of_rows(cost.T, is_near.T)


def _labels_of_rows(cost: Tensor, is_near: Tensor) -> Tensor:
    least, partners = cost.min(dim=1)
    is_mutual = cost.argmin(dim=0)[partners] == torch.arange(len(cost))
    marks = torch.where(is_near.any(dim=1), UNKNOWN, UNMATCHABLE)
    return partners.where(is_mutual & least.isfinite(), marks)
