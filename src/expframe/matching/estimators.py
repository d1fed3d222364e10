"""From matches to a homography or a relative pose. Each gives None where it finds none."""

from typing import Literal

import cv2
import numpy as np

from expframe.data.io.image_pairs import project
from expframe.data.posed.cameras import Array, focal_length
from expframe.matching.geometry import MatchedPoints

Estimator = Literal["opencv", "poselib", "dlt"]


def estimate_homography(
    matches: MatchedPoints, estimator: Estimator, pixels: float, iterations: int
) -> Array | None:
    """`pixels` and `iterations` are RANSAC's, which the DLT does without."""
    if len(matches) < 4:
        return None
    if estimator == "dlt":
        return _weighted_dlt(matches)
    points = matches.points0, matches.points1
    if estimator == "poselib":
        import poselib

        matrix, found = poselib.estimate_homography(*points, {"max_reproj_error": pixels})
        return np.asarray(matrix) if found["num_inliers"] else None
    cv2.setRNGSeed(0)
    return cv2.findHomography(*points, cv2.RANSAC, pixels, maxIters=iterations)[0]


def estimate_pose(
    matches: MatchedPoints, cameras: tuple[Array, Array], estimator: Estimator, pixels: float
) -> tuple[Array, Array] | None:
    """The rotation, and the direction of the translation."""
    if len(matches) < 5:
        return None
    rays0 = project(matches.points0, np.linalg.inv(cameras[0]))
    rays1 = project(matches.points1, np.linalg.inv(cameras[1]))
    focal0, focal1 = map(focal_length, cameras)
    if estimator == "opencv":
        return _pose_by_opencv(rays0, rays1, pixels / ((focal0 + focal1) / 2))
    import poselib

    # PoseLib has no camera for a turned image, so the rays get plain ones of the same focal length.
    plain = [poselib.Camera("SIMPLE_PINHOLE", [focal, 0, 0], 0, 0) for focal in (focal0, focal1)]
    options = {"max_epipolar_error": pixels}
    pose, found = poselib.estimate_relative_pose(rays0 * focal0, rays1 * focal1, *plain, options)
    return (pose.R, pose.t) if found["num_inliers"] else None


def _pose_by_opencv(rays0: Array, rays1: Array, threshold: float) -> tuple[Array, Array] | None:
    cv2.setRNGSeed(0)
    try:
        found, mask = cv2.findEssentialMat(rays0, rays1, np.eye(3), cv2.RANSAC, 0.99999, threshold)
        if found is None or found.size == 0:
            return None
        candidates = [
            cv2.recoverPose(matrix, rays0, rays1, np.eye(3), distanceThresh=1e9, mask=mask.copy())
            for matrix in found.reshape(-1, 3, 3)
        ]
    except cv2.error:  # degenerate points
        return None
    _, rotation, direction, *_ = max(candidates, key=lambda candidate: candidate[0])
    return rotation, direction


def _weighted_dlt(matches: MatchedPoints) -> Array:
    """The normalised direct linear transform (Hartley and Zisserman, 2004), with each match
    weighted by its confidence."""
    first, second = _conditioner(matches.points0), _conditioner(matches.points1)
    starts = np.hstack([project(matches.points0, first), np.ones((len(matches), 1))])
    (x, y), zeros = project(matches.points1, second).T[..., None], np.zeros_like(starts)
    rows = np.block([[zeros, -starts, y * starts], [starts, zeros, -x * starts]])
    normal = rows.T * np.tile(matches.confidence, 2) @ rows
    # The published figures come from Kornia, which solves `normal @ h = 1` for the null vector.
    values, vectors = np.linalg.eigh(normal)
    solution = vectors @ (vectors.sum(axis=0) / values.clip(min=1e-30))
    return np.asarray(np.linalg.inv(second) @ solution.reshape(3, 3) @ first)


def _conditioner(points: Array) -> Array:
    centre = points.mean(axis=0)
    scale = 2**0.5 / (np.linalg.norm(points - centre, axis=1).mean() + 1e-8)
    return np.array([[scale, 0, -scale * centre[0]], [0, scale, -scale * centre[1]], [0, 0, 1]])
