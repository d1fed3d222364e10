"""Which keypoints of two images are the same point, by a homography or by depth and pose."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from expframe import Sample
from expframe.data.io.image_pairs import project
from expframe.data.posed.cameras import Array
from expframe.data.posed.reprojection import Reprojection
from expframe.matching.geometry import Homography, Pose

# A keypoint's label is the index of its match in the other image, or one of these.
UNMATCHABLE, UNKNOWN = -1, -2

_MARGIN = 5 / 3  # of the tolerance, since depth is less exact than a homography (LightGlue)


@dataclass(frozen=True)
class Transfer:
    """(n, m) distances in pixels between two images' keypoints, once those of one image are sent
    into the other. They are NaN for a keypoint without depth."""

    points0: Array
    points1: Array
    forward: Tensor
    backward: Tensor
    geometry: Homography | Pose
    is_seen: Tensor  # whether each keypoint of the two shows in the other image

    @classmethod
    def of(
        cls, sample: Sample, geometry: Homography | Pose | None, points0: Array, points1: Array
    ) -> "Transfer | None":
        """None where the truth does not say where a point goes, as under a pose alone."""
        if isinstance(geometry, Homography):
            inverse = geometry.inverse().matrix
            moved = project(points0, geometry.matrix), project(points1, inverse)
            moved0, moved1 = (np.nan_to_num(points, nan=np.inf) for points in moved)
            is_seen = torch.tensor(True)
        elif geometry and (reprojection := Reprojection.of(sample)):
            (moved0, seen0), (moved1, seen1) = (
                reprojection(points0),
                reprojection.inverse()(points1),
            )
            is_seen = torch.from_numpy(np.outer(seen0, seen1))
        else:
            return None
        forward, backward = _distances(moved0, points1), _distances(points0, moved1)
        return cls(points0, points1, forward, backward, geometry, is_seen)

    def is_near(self, pixels: float) -> Tensor:
        """As a match is judged."""
        is_planar = isinstance(self.geometry, Homography)
        return (self.forward if is_planar else torch.fmax(self.forward, self.backward)) < pixels

    def labels(self, pixels: float, descriptors: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Two keypoints match if they are mutually nearest and within `pixels` in both images."""
        rows, columns = self.forward.shape
        if not rows or not columns:
            return torch.full([rows], UNMATCHABLE), torch.full([columns], UNMATCHABLE)
        is_close = (torch.maximum(self.forward, self.backward) < pixels) & self.is_seen
        close = starts, ends = is_close.nonzero().unbind(1)
        # SIFT puts several keypoints on one spot, and only their descriptors tell them apart.
        unlikeness = (descriptors[0][starts] - descriptors[1][ends]).norm(dim=1)
        costs = torch.maximum(self.forward[close], self.backward[close]) + pixels * unlikeness
        is_match = torch.from_numpy(_is_cheapest(starts, costs) & _is_cheapest(ends, costs))
        first, second = torch.full([rows], UNKNOWN), torch.full([columns], UNKNOWN)
        first[starts[is_match]], second[ends[is_match]] = ends[is_match], starts[is_match]
        if isinstance(self.geometry, Homography):
            error = torch.minimum(self.forward, self.backward)
            is_far0, is_far1 = (error.amin(dim, keepdim=True) >= pixels for dim in (1, 0))
            return _with_unmatchable(first, is_far0), _with_unmatchable(second, is_far1.T)

        limit = pixels * _MARGIN
        first = _with_unmatchable(first, self.forward > limit)
        second = _with_unmatchable(second, limit < self.backward.T)
        # Without depth, a keypoint's partner could be any unlabelled one on its epipolar line.
        is_open = (first == UNKNOWN)[:, None] & (second == UNKNOWN)
        is_far = ~is_open | (_epipolar_pixels(self.geometry, self.points0, self.points1) > limit)
        return (
            _with_unmatchable(first, is_far & self.forward.isnan()),
            _with_unmatchable(second, (is_far & self.backward.isnan()).T),
        )


def _distances(points0: Array, points1: Array) -> Tensor:
    distances = cdist(*(points.clip(-1e9, 1e9) for points in (points0, points1)))
    return torch.from_numpy(distances.astype(np.float32))


def _is_cheapest(keypoints: Tensor, costs: Tensor) -> Array:
    """Of the candidates that share a keypoint. Among equals it is the first."""
    by_cost = costs.numpy().argsort(kind="stable")
    is_cheapest = np.zeros(len(costs), bool)
    is_cheapest[by_cost[np.unique(keypoints.numpy()[by_cost], return_index=True)[1]]] = True
    return is_cheapest


def _with_unmatchable(labels: Tensor, is_far: Tensor) -> Tensor:
    return labels.masked_fill(is_far.all(dim=1), UNMATCHABLE)


def _epipolar_pixels(pose: Pose, points0: Array, points1: Array) -> Tensor:
    """(n, m): the mean of each keypoint's distance to the other's epipolar line."""
    fundamental = (
        np.linalg.inv(pose.intrinsics1).T @ pose.essential @ np.linalg.inv(pose.intrinsics0)
    )
    first, second = (
        np.hstack([points, np.ones((len(points), 1))]) for points in (points0, points1)
    )
    lines1, lines0 = first @ fundamental.T, second @ fundamental
    norms1, norms0 = (np.linalg.norm(lines[:, :2], axis=1) + 1e-15 for lines in (lines1, lines0))
    return torch.from_numpy(abs(lines1 @ second.T) * (1 / norms1[:, None] + 1 / norms0) / 2)
