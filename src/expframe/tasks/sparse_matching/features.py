"""An image's keypoints and descriptors, through the cache."""

import hashlib
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import cv2
import numpy as np
from PIL import Image
from torch import nn

from expframe import InputError
from expframe.data.cache import cache
from expframe.data.pixels import LazyImage
from expframe.data.posed.cameras import Array
from expframe.matching.stored import OF_EACH_KEYPOINT, Features
from expframe.tasks.sparse_matching.learned_features import LearnedFeatures, LearnedKind
from expframe.tasks.sparse_matching.opencv_features import OpenCvFeatures, OpenCvKind

Kind = Literal[OpenCvKind, LearnedKind, "none"]

CONTRAST_THRESHOLD = 0.04


@dataclass(frozen=True)
class Extractor:
    detector: OpenCvFeatures | LearnedFeatures
    max_side: int | None = None
    """A larger image is shrunk to this for detection. Keypoints are in the original's pixels."""

    @property
    def settings(self) -> dict[str, Any]:
        """For result.json. Baselines hold it, so its keys must stay."""
        return self.detector.settings | {"max_side": self.max_side}

    def __call__(self, image: Image.Image, limit: int, use_cache: bool) -> Features:
        if use_cache:
            key = self.detector.cache_key, self.max_side, limit, self._identity_of(image)
            features = cache.get(key, partial(self._detect, image, limit))
        else:
            features = self._detect(image, limit)
        descriptors = self.detector.expand(features["descriptors"])  # the cache has them compact
        return features | {"descriptors": descriptors, "size": np.array(image.size)}

    def _pixels_of(self, image: Image.Image) -> Array:
        return np.asarray(image.convert(self.detector.image_mode))

    def _identity_of(self, image: Image.Image) -> object:
        if isinstance(image, LazyImage) and image.identity and not image.is_loaded:
            return image.identity
        pixels = self._pixels_of(image)
        return pixels.shape, hashlib.sha256(pixels.tobytes()).digest()

    def _detect(self, image: Image.Image, limit: int) -> Features:
        pixels = self._pixels_of(image)
        size = np.array(pixels.shape[1::-1])
        shrunk = np.maximum(1, size * min(1, (self.max_side or np.inf) / size.max())).round()
        if (shrunk != size).any():
            pixels = cv2.resize(pixels, shrunk.astype(int).tolist(), interpolation=cv2.INTER_AREA)
        found = self.detector.detect(pixels, limit)
        found["keypoints"] = ((found["keypoints"] + 0.5) * size / shrunk - 0.5).astype(np.float32)
        return strongest(found, limit)


def build_extractor(
    kind: Any, weights: str | None, contrast_threshold: float, max_side: int | None
) -> Extractor | None:
    """`kind` is a `Kind`, or the user's own network."""
    if isinstance(kind, nn.Module) or kind in get_args(LearnedKind):
        if contrast_threshold != CONTRAST_THRESHOLD:
            raise InputError("task.contrast_threshold is SIFT's, and would do nothing. Drop it.")
        return Extractor(LearnedFeatures(kind, weights), max_side)
    if kind not in get_args(Kind):
        raise InputError(
            "task.features: its _target_ must give a torch.nn.Module.", "task.features"
        )
    if weights:
        raise InputError(f"task.features={kind} has no weights. Drop task.features_weights.")
    if kind == "none" and max_side:
        raise InputError("task.max_side is for a detector. Resize in the model or transforms.")
    if kind == "none":
        return None
    return Extractor(OpenCvFeatures(kind, float(contrast_threshold)), max_side)


def strongest(features: Features, limit: int) -> Features:
    """From the best score down."""
    best = np.argsort(-np.asarray(features["scores"]), kind="stable")[:limit]
    return features | {key: features[key][best] for key in OF_EACH_KEYPOINT if key in features}
