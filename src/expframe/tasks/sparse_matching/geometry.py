"""A pair's true geometry: which matches are correct, and how well they recover it."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from expframe import Sample
from expframe.data.io.image_pairs import project
from expframe.utils.tensors import constant

Array = NDArray[Any]

# A keypoint's label is the index of its match in the other image, or one of these.
UNMATCHABLE, UNKNOWN = -1, -2


@dataclass(frozen=True)
class Tolerances:
    pixels: float
    """The largest error of a correct match under a homography, and RANSAC's threshold for it."""
    epipolar: float
    """The largest epipolar distance of a correct match, in normalised camera coordinates."""
    pose_pixels: float
    """RANSAC's threshold for the essential matrix."""


@dataclass(frozen=True)
class Homography:
    matrix: Array
    size: tuple[int, int]
    """The first image's (width, height)."""
    tolerances: Tolerances

    name = "homography"
    auc_limits = (1, 3, 5, 10)

    def is_inlier(self, points0: Tensor, points1: Tensor) -> Tensor:
        mapped = _times_homogeneous(self.matrix, points0)
        return (mapped[:, :2] / mapped[:, 2:] - points1).square().sum(1) < self.tolerances.pixels**2

    def distances(self, points0: Array, points1: Array) -> torch.Tensor:
        """(n, m): from each projected point of the first image to each point of the second."""
        moved = torch.from_numpy(project(points0, self.matrix)).nan_to_num(1e9, 1e9, -1e9)
        return torch.cdist(moved, torch.tensor(points1, dtype=torch.float64)).float()

    def estimation_error(self, points0: Array, points1: Array) -> float:
        """The mean distance between the corners under the estimate and under the truth."""
        if len(points0) < 4:
            return math.inf
        cv2.setRNGSeed(0)
        estimate, _ = cv2.findHomography(points0, points1, cv2.RANSAC, self.tolerances.pixels)
        if estimate is None:
            return math.inf
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (np.array(self.size) - 1)
        offsets = project(corners, estimate) - project(corners, self.matrix)
        return float(np.nan_to_num(np.linalg.norm(offsets, axis=1).mean(), nan=math.inf))


@dataclass(frozen=True)
class Pose:
    """X1 = rotation @ X0 + translation, in camera coordinates."""

    intrinsics0: Array
    intrinsics1: Array
    rotation: Array
    translation: Array
    tolerances: Tolerances

    name = "pose"
    auc_limits = (5, 10, 20)

    def is_inlier(self, points0: Tensor, points1: Tensor) -> Tensor:
        """Judged by the symmetric epipolar distance."""
        essential = np.cross(self.translation, self.rotation, axisb=0, axisc=0)
        inverse0, inverse1 = np.linalg.inv(self.intrinsics0), np.linalg.inv(self.intrinsics1)
        lines1 = _times_homogeneous(essential @ inverse0, points0)
        lines0 = _times_homogeneous(essential.T @ inverse1, points1)
        residuals = (_times_homogeneous(inverse1, points1) * lines1).sum(dim=1).abs()
        inverse_norms = 1 / lines0[:, :2].norm(dim=1) + 1 / lines1[:, :2].norm(dim=1)
        return torch.lt(residuals * inverse_norms / 2, self.tolerances.epipolar)

    def estimation_error(self, points0: Array, points1: Array) -> float:
        """In degrees: the larger of the errors in rotation and in the translation's direction."""
        if len(points0) < 5:
            return math.inf
        rays = self._normalised(points0, points1)
        cameras = (self.intrinsics0, self.intrinsics1)
        focal = np.mean([abs(np.linalg.det(camera)) ** 0.5 for camera in cameras])
        threshold = float(self.tolerances.pose_pixels / focal)
        cv2.setRNGSeed(0)
        try:
            found, inliers = cv2.findEssentialMat(*rays, np.eye(3), cv2.RANSAC, 0.99999, threshold)
            if found is None or found.size == 0:
                return math.inf
            candidates = [
                cv2.recoverPose(matrix, *rays, np.eye(3), distanceThresh=1e9, mask=inliers.copy())
                for matrix in found.reshape(-1, 3, 3)
            ]
        except cv2.error:  # degenerate points
            return math.inf
        _, rotation, direction, *_ = max(candidates, key=lambda candidate: candidate[0])
        rotation_cos = (np.trace(rotation.T @ self.rotation) - 1) / 2
        direction_cos = abs(direction.ravel() @ self.translation) / np.linalg.norm(self.translation)
        error = np.degrees(np.arccos(np.clip(np.minimum(rotation_cos, direction_cos), -1, 1)))
        return float(np.nan_to_num(error, nan=math.inf))

    def _normalised(self, points0: Array, points1: Array) -> tuple[Array, Array]:
        inverse0, inverse1 = np.linalg.inv(self.intrinsics0), np.linalg.inv(self.intrinsics1)
        return project(points0, inverse0), project(points1, inverse1)


def _times_homogeneous(matrix: Array, points: Tensor) -> Tensor:
    """(n, 3) in float64, from the points (n, 2)."""
    columns = constant(matrix.T, points.device, torch.float64)
    return torch.addmm(columns[2], points.double(), columns[:2])


def geometry_of(sample: Sample, size: Array, tolerances: Tolerances) -> Homography | Pose | None:
    if "homography" in sample:
        matrix = np.asarray(sample["homography"], np.float64)
        return Homography(matrix, (int(size[0]), int(size[1])), tolerances)
    if "pose" in sample:
        first, second, pose = (np.asarray(sample[k], np.float64) for k in ("K0", "K1", "pose"))
        return Pose(first, second, pose[:3, :3], pose[:3, 3], tolerances)
    return None


def label_by_homography(
    homography: Homography, keypoints: tuple[Tensor, Tensor], descriptors: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    """Two keypoints match if they are mutually nearest and within the tolerance in both images. A
    keypoint with no other within the tolerance in either image is unmatchable."""
    points0, points1 = (points.numpy() for points in keypoints)
    if len(points0) == 0 or len(points1) == 0:
        return torch.full([len(points0)], UNMATCHABLE), torch.full([len(points1)], UNMATCHABLE)
    inverse = Homography(np.linalg.inv(homography.matrix), homography.size, homography.tolerances)
    forward = homography.distances(points0, points1)
    backward = inverse.distances(points1, points0).T
    limit, error = homography.tolerances.pixels, torch.maximum(forward, backward)
    # SIFT puts several keypoints on one spot, and only their descriptors tell them apart.
    cost = (error + limit * torch.cdist(*descriptors)).where(error < limit, torch.inf)
    is_near = torch.minimum(forward, backward) < limit
    return _labels_of_rows(cost, is_near), _labels_of_rows(cost.T, is_near.T)


def _labels_of_rows(cost: Tensor, is_near: Tensor) -> Tensor:
    lowest, partners = cost.min(dim=1)
    is_mutual = cost.argmin(dim=0)[partners] == torch.arange(len(cost))
    unmatched = torch.where(is_near.any(dim=1), UNKNOWN, UNMATCHABLE)
    return partners.where(is_mutual & lowest.isfinite(), unmatched)
