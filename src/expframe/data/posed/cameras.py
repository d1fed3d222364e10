"""Pinhole cameras, with pixel centres at whole numbers. A pose (4, 4) leads from the world into a
camera's frame: x right, y down, z forward. Each `*_defect` says what is wrong, or ""."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import PositiveFloat

from expframe.data.geometry import between_centres

Array = NDArray[Any]
Size = tuple[int, int]
"""(width, height)"""
Intrinsics = tuple[PositiveFloat, PositiveFloat, float, float]
"""(fx, fy, cx, cy)"""

_MARGIN = 0.02  # of a side, for keypoints that were refined or rounded beyond the edge
_FAR_CORNER = 0.9  # of both sides


def camera_matrix(fx: float, fy: float, cx: float, cy: float) -> Array:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], np.float64)


def pose_matrix(rotation: ArrayLike, translation: ArrayLike) -> Array:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = np.reshape(rotation, (3, 3)), np.ravel(translation)
    return pose


def resize_matrix(before: Size, after: Size) -> Array:
    """From an image's pixels to those of it resized."""
    return between_centres(np.diag([after[0] / before[0], after[1] / before[1], 1]))


def focal_length(camera: Array) -> float:
    """The mean of both axes', also of a camera whose image was turned or flipped."""
    return float(np.linalg.norm(camera[:2, :2], axis=1).mean())


def has_same_shape(first: Size, second: Size) -> bool:
    return abs(first[0] * second[1] - first[1] * second[0]) < 0.02 * first[1] * second[0]


def camera_defect(camera: Array) -> str:
    is_sound = np.isfinite(camera).all() and camera[0, 0] and camera[1, 1]
    return "" if is_sound and camera[2].tolist() == [0, 0, 1] else "a camera must end with 0 0 1"


def rotation_defect(pose: Array) -> str:
    rotation = pose[:3, :3]
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01):
        return "the rotation is not orthonormal"
    return "the rotation is mirrored" if np.linalg.det(rotation) < 0 else ""


def pose_defect(pose: Array) -> str:
    """Of the pose from one camera to another."""
    return rotation_defect(pose) or ("" if pose[:3, 3].any() else "the translation is 0")


def size_defect(size: ArrayLike, camera: Array | None, keypoints: Array | None = None) -> str:
    """Halving an image leaves its principal point near the far corner, on either side of it."""
    sides = np.asarray(size, np.float64)
    image = f"the image of {sides[0]:g}x{sides[1]:g}"
    remedy = "Was the image resized? Scale its labels too."
    if camera is not None:
        shares, (x, y) = camera[:2, 2] / sides, camera[:2, 2]
        if _is_outside(shares) or (shares > _FAR_CORNER).all():
            where = f"outside {image}, or in its corner"
            return f"the principal point, ({x:g}, {y:g}), is {where}. {remedy}"
    if keypoints is not None:
        for x, y in keypoints[_is_outside(keypoints / sides)]:
            return f"a keypoint, ({x:g}, {y:g}), is outside {image}. {remedy}"
    return ""


def _is_outside(shares: Array) -> Array:
    return np.asarray(~(abs(shares - 0.5) <= 0.5 + _MARGIN).all(axis=-1))
