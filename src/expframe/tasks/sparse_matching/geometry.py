"""What is known about a pair: which matches are right, and how well they recover it."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from expframe import Sample
from expframe.data.image_pairs import project

Array = NDArray[Any]


@dataclass(frozen=True)
class Tolerances:
    pixels: float
    """Of a right match under a homography, and for RANSAC there."""
    epipolar: float
    """Of a right match under a pose, in coordinates normalised by the intrinsics."""
    pose_pixels: float
    """For RANSAC on the essential matrix."""


@dataclass(frozen=True)
class Homography:
    matrix: Array
    size: tuple[int, int]
    """The first image's (width, height)."""
    tolerances: Tolerances

    name = "homography"
    auc_limits = (1, 3, 5, 10)

    def agrees(self, points0: Array, points1: Array) -> Array:
        errors = np.linalg.norm(project(points0, self.matrix) - points1, axis=-1)
        return np.asarray(errors < self.tolerances.pixels)

    def distances(self, points0: Array, points1: Array) -> torch.Tensor:
        """(n, m), in the second image."""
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

    def agrees(self, points0: Array, points1: Array) -> Array:
        """By the mean of each point's distance from the other's epipolar line."""
        essential = np.cross(self.translation, self.rotation, axisb=0, axisc=0)
        rays0, rays1 = (np.insert(r, 2, 1, axis=-1) for r in self._normalised(points0, points1))
        lines1, lines0 = rays0 @ essential.T, rays1 @ essential
        residuals = np.abs((rays1 * lines1).sum(axis=-1))
        with np.errstate(divide="ignore", invalid="ignore"):
            inverse = sum(1 / np.linalg.norm(lines[..., :2], axis=-1) for lines in (lines0, lines1))
            return np.asarray(residuals * inverse / 2 < self.tolerances.epipolar)

    def estimation_error(self, points0: Array, points1: Array) -> float:
        """In degrees: the larger of the errors in rotation and in the line of translation."""
        if len(points0) < 5:
            return math.inf
        rays = self._normalised(points0, points1)
        focal = np.mean(
            [abs(np.linalg.det(k)) ** 0.5 for k in (self.intrinsics0, self.intrinsics1)]
        )
        threshold = float(self.tolerances.pose_pixels / focal)
        cv2.setRNGSeed(0)
        try:
            stacked, inliers = cv2.findEssentialMat(
                *rays, np.eye(3), cv2.RANSAC, 0.99999, threshold
            )
            candidates = [
                cv2.recoverPose(matrix, *rays, np.eye(3), distanceThresh=1e9, mask=inliers.copy())
                for matrix in (() if stacked is None else stacked.reshape(-1, 3, 3))
            ]
        except cv2.error:  # degenerate points
            return math.inf
        if not candidates:
            return math.inf
        _, rotation, direction, *_ = max(candidates, key=lambda candidate: candidate[0])
        turn = (np.trace(rotation.T @ self.rotation) - 1) / 2
        heading = abs(direction.ravel() @ self.translation) / np.linalg.norm(self.translation)
        error = np.degrees(np.arccos(np.clip(np.minimum(turn, heading), -1, 1)))
        return float(np.nan_to_num(error, nan=math.inf))

    def _normalised(self, points0: Array, points1: Array) -> tuple[Array, Array]:
        return (
            project(points0, np.linalg.inv(self.intrinsics0)),
            project(points1, np.linalg.inv(self.intrinsics1)),
        )


def geometry_of(sample: Sample, size: Array, tolerances: Tolerances) -> Homography | Pose | None:
    if "homography" in sample:
        matrix = np.asarray(sample["homography"], np.float64)
        return Homography(matrix, (int(size[0]), int(size[1])), tolerances)
    if "pose" in sample:
        first, second, pose = (np.asarray(sample[k], np.float64) for k in ("K0", "K1", "pose"))
        return Pose(first, second, pose[:3, :3], pose[:3, 3], tolerances)
    return None
