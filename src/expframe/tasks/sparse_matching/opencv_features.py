"""OpenCV's keypoints and descriptors."""

from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np

from expframe.data.posed.cameras import Array
from expframe.matching.stored import Features

OpenCvKind = Literal["rootsift", "sift", "orb", "rootsift_lightglue"]

_MIN_SIDE = 8


@dataclass(frozen=True)
class OpenCvFeatures:
    """`rootsift_lightglue` is what LightGlue's authors extract: four scales an octave, and one
    keypoint a pixel."""

    kind: OpenCvKind
    contrast_threshold: float
    image_mode = "L"

    @property
    def settings(self) -> dict[str, Any]:
        return {"kind": self.kind, "contrast_threshold": self.contrast_threshold}

    @property
    def cache_key(self) -> object:
        return self, cv2.__version__

    def detect(self, pixels: Array, limit: int) -> Features:
        is_lightglues = self.kind == "rootsift_lightglue"
        detector: cv2.Feature2D = (
            cv2.ORB.create(limit)
            if self.kind == "orb"
            else cv2.SIFT.create(limit, 4 if is_lightglues else 3, self.contrast_threshold)
        )
        is_too_small = min(pixels.shape) < _MIN_SIDE
        points, found = ((), None) if is_too_small else detector.detectAndCompute(pixels, None)
        descriptors = np.zeros((0, detector.descriptorSize())) if found is None else found
        features = {
            "keypoints": np.reshape([point.pt for point in points], (-1, 2)),
            "descriptors": descriptors.astype(np.uint8),  # SIFT's are whole numbers too
            "scores": np.array([point.response for point in points], np.float32),
            "scales": np.array([point.size for point in points], np.float32),
            "orientations": np.radians([point.angle for point in points], dtype=np.float32),
        }
        return _one_a_pixel(features) if is_lightglues else features

    def expand(self, descriptors: Array) -> Array:
        if self.kind == "orb":  # bits as ±1, so that L2 distance ranks as Hamming distance does
            return np.unpackbits(descriptors, axis=1) * np.float32(2) - 1
        values = descriptors.astype(np.float32)
        return values if self.kind == "sift" else np.sqrt(values)  # Arandjelović, CVPR 2012


def _one_a_pixel(features: Features) -> Features:
    """The strongest, and of its orientations the smallest."""
    order = np.lexsort((features["orientations"], -features["scores"]))
    cells = np.round(features["keypoints"][order] - 0.5)
    kept = order[np.unique(cells, axis=0, return_index=True)[1]]
    return {key: values[kept] for key, values in features.items()}
