"""Telling labels that cannot belong to their images. Each function says what is wrong, or ""."""

import numpy as np
from numpy.typing import ArrayLike

from expframe.tasks.sparse_matching.geometry import Array

_MARGIN = 0.02  # of a side, for keypoints that were refined or rounded beyond the edge


def pose_defect(pose: Array) -> str:
    rotation = pose[:3, :3]
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01):
        return "the rotation is not orthonormal"
    if np.linalg.det(rotation) < 0:
        return "the rotation is mirrored"
    return "" if pose[:3, 3].any() else "the translation is 0"


def size_defect(size: ArrayLike, camera: Array | None, keypoints: Array | None = None) -> str:
    sides = np.asarray(size, np.float64)
    centre = None if camera is None else camera[None, :2, 2]
    for what, points in (("the principal point", centre), ("a keypoint", keypoints)):
        if points is not None:
            is_inside = (abs(points / sides - 0.5) <= 0.5 + _MARGIN).all(axis=1)
            for x, y in points[~is_inside]:
                return (
                    f"{what}, ({x:g}, {y:g}), is outside the image of {sides[0]:g}x{sides[1]:g}. "
                    "Was the image resized? Scale its labels too."
                )
    return ""
