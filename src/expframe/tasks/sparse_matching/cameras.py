"""Telling labels that cannot belong to their images. Each function says what is wrong, or ""."""

import numpy as np
from numpy.typing import ArrayLike

from expframe.tasks.sparse_matching.geometry import Array

_MARGIN = 0.02  # of a side, for keypoints that were refined or rounded beyond the edge
_FAR_CORNER = 0.9  # of both sides


def pose_defect(pose: Array) -> str:
    rotation = pose[:3, :3]
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01):
        return "the rotation is not orthonormal"
    if np.linalg.det(rotation) < 0:
        return "the rotation is mirrored"
    return "" if pose[:3, 3].any() else "the translation is 0"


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
