"""A pair's true geometry, and how far a match is from it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from expframe.data.io.image_pairs import project
from expframe.data.pixels import size_of
from expframe.data.posed.cameras import Array, Size
from expframe.interfaces.task import Sample
from expframe.utils.tensors import constant

Truth = Literal["homography", "pose"]


@dataclass(frozen=True)
class MatchedPoints:
    """In the two images' own pixels."""

    points0: Array
    points1: Array
    confidence: Array

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, rows: Array) -> "MatchedPoints":
        return MatchedPoints(self.points0[rows], self.points1[rows], self.confidence[rows])


@dataclass(frozen=True)
class PairMatches:
    keypoints: tuple[Array, Array]
    indices: Array  # (n, 2), into the keypoints
    confidence: Array

    @property
    def points(self) -> MatchedPoints:
        first, second = (self.keypoints[side][self.indices[:, side]] for side in (0, 1))
        return MatchedPoints(first, second, self.confidence)


@dataclass(frozen=True)
class Homography:
    matrix: Array
    tolerance: float  # of a right match, in the second image's pixels

    def errors(self, points0: Tensor, points1: Tensor) -> Tensor:
        mapped = _times_homogeneous(self.matrix, points0)
        return (mapped[:, :2] / mapped[:, 2:] - points1).square().sum(1).sqrt()

    def is_inlier(self, points0: Tensor, points1: Tensor) -> Tensor:
        return self.errors(points0, points1) < self.tolerance

    def inverse(self) -> "Homography":
        return Homography(np.linalg.inv(self.matrix), self.tolerance)

    def corner_error(self, estimate: Array, far_corner: Array) -> float:
        """The mean distance between the first image's corners under the estimate and the truth."""
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * far_corner
        offsets = project(corners, estimate) - project(corners, self.matrix)
        return float(np.linalg.norm(offsets, axis=1).mean())


@dataclass(frozen=True)
class Pose:
    """X1 = rotation @ X0 + translation, in camera coordinates."""

    intrinsics0: Array
    intrinsics1: Array
    rotation: Array
    translation: Array
    tolerance: float  # of a right match's epipolar distance, in focal lengths

    @property
    def essential(self) -> Array:
        return np.asarray(np.cross(self.translation, self.rotation, axisb=0, axisc=0))

    def errors(self, points0: Tensor, points1: Tensor, squared: bool = False) -> Tensor:
        """The mean of the two distances to the epipolar lines, or the sum of their squares."""
        inverse0, inverse1 = np.linalg.inv(self.intrinsics0), np.linalg.inv(self.intrinsics1)
        lines1 = _times_homogeneous(self.essential @ inverse0, points0)
        lines0 = _times_homogeneous(self.essential.T @ inverse1, points1)
        residuals = (_times_homogeneous(inverse1, points1) * lines1).sum(dim=1).abs()
        first, second = (residuals / lines[:, :2].norm(dim=1) for lines in (lines0, lines1))
        errors: Tensor = first**2 + second**2 if squared else (first + second) / 2
        return errors

    def is_inlier(self, points0: Tensor, points1: Tensor) -> Tensor:
        return self.errors(points0, points1) < self.tolerance

    def angular_error(self, rotation: Array, direction: Array) -> float:
        """In degrees: the larger of the errors in rotation and in the translation's direction."""
        rotation_cos = (np.trace(rotation.T @ self.rotation) - 1) / 2
        lengths = np.linalg.norm(direction) * np.linalg.norm(self.translation)
        direction_cos = abs(direction.ravel() @ self.translation) / lengths
        return float(np.degrees(np.arccos(np.clip(np.minimum(rotation_cos, direction_cos), -1, 1))))


def truth_of(sample: Sample) -> Truth | None:
    if "homography" in sample:
        return "homography"
    return "pose" if {"pose", "K0", "K1"} <= sample.keys() else None


def geometry_of(sample: Sample, pixels: float, epipolar: float) -> Homography | Pose | None:
    """With the tolerance that applies to it."""
    if (truth := truth_of(sample)) == "pose":
        first, second, pose = (np.asarray(sample[k], np.float64) for k in ("K0", "K1", "pose"))
        return Pose(first, second, pose[:3, :3], pose[:3, 3], epipolar)
    return truth and Homography(np.asarray(sample["homography"], np.float64), pixels)


def view_size(sample: Sample, side: int) -> Size:
    features = sample.get(f"features{side}")
    width, height = features["size"] if features else size_of(sample[f"image{side}"])
    return int(width), int(height)


def answer_size(sample: Sample, side: int) -> Size:
    """In whose pixels a prediction is given: those of the truth, or without one the file's."""
    has_truth = truth_of(sample) or "flow" in sample
    return (None if has_truth else sample.get(f"frame{side}")) or view_size(sample, side)


def _times_homogeneous(matrix: Array, points: Tensor) -> Tensor:
    """(n, 3) in float64, from the points (n, 2)."""
    columns = constant(matrix.T, points.device, torch.float64)
    return torch.addmm(columns[2], points.double(), columns[:2])
