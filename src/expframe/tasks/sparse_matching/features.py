"""An image's keypoints and descriptors, from OpenCV through a cache."""

import hashlib
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from expframe.data.cache import cache
from expframe.matching.stored import Features

Kind = Literal["rootsift", "sift", "orb"]


@dataclass(frozen=True)
class Extractor:
    """Its name and fields are part of the cache's key, and its fields are stored in results."""

    kind: Kind
    contrast_threshold: float
    max_side: int | None
    """A larger image is shrunk to this for detection. Keypoints are in the original's pixels."""

    def __call__(self, image: Image.Image, limit: int, use_cache: bool) -> Features:
        grey = np.asarray(image.convert("L"))
        detect = partial(self._detect, grey, limit)
        key = self, limit, cv2.__version__, grey.shape, hashlib.sha256(grey.tobytes()).digest()
        features = cache.get(key, detect) if use_cache else detect()
        descriptors = features["descriptors"].astype(np.float32)
        if self.kind == "orb":  # bits as ±1, so that L2 distance ranks as Hamming distance does
            descriptors = np.unpackbits(features["descriptors"], axis=1) * np.float32(2) - 1
        elif self.kind == "rootsift":  # Arandjelović and Zisserman, CVPR 2012
            descriptors = np.sqrt(descriptors)
        return features | {"descriptors": descriptors, "size": np.array(image.size)}

    def _detect(self, grey: NDArray[Any], limit: int) -> Features:
        size = np.array(grey.shape[::-1])
        shrunk = np.maximum(1, size * min(1, (self.max_side or np.inf) / size.max())).round()
        if (shrunk != size).any():
            grey = cv2.resize(grey, shrunk.astype(int).tolist(), interpolation=cv2.INTER_AREA)
        detector: cv2.Feature2D = (
            cv2.ORB.create(limit)
            if self.kind == "orb"
            else cv2.SIFT.create(limit, contrastThreshold=self.contrast_threshold)
        )
        is_too_small = min(grey.shape) < 8
        points, descriptors = ((), None) if is_too_small else detector.detectAndCompute(grey, None)
        if descriptors is None:
            descriptors = np.zeros((0, detector.descriptorSize()))
        scores = np.array([point.response for point in points], np.float32)
        detected = np.reshape([point.pt for point in points], (-1, 2))
        positions = (detected + 0.5) * size / shrunk - 0.5
        best = np.argsort(-scores, kind="stable")[:limit]
        return {
            "keypoints": positions[best].astype(np.float32),
            "descriptors": descriptors[best].astype(np.uint8),  # SIFT's are whole numbers too
            "scores": scores[best],
        }
