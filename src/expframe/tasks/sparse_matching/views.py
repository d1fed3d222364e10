"""Another view of a photo: a homography and a change of light, after LightGlue's pre-training."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from expframe.tasks.sparse_matching.geometry import Array

_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32)


@dataclass(frozen=True)
class Viewer:
    difficulty: float
    """A corner moves inward by up to this share of half a side."""
    max_degrees: float
    photometric: bool

    def __call__(
        self, photo: Array, size: tuple[int, int], rng: np.random.Generator
    ) -> tuple[Image.Image, Array]:
        """A grey view of (width, height), and the homography from the grey `photo` to it."""
        half = (np.array(photo.shape[::-1]) - 1) / 2
        window = (self._window(half, rng) + half).astype(np.float32)
        frame = ((_CORNERS + 1) / 2 * (np.array(size) - 1)).astype(np.float32)
        if (shrinkage := np.sqrt(cv2.contourArea(window) / np.prod(size))) > 1.5:
            photo = cv2.GaussianBlur(photo, (0, 0), shrinkage / 2)  # against aliasing
        homography = cv2.getPerspectiveTransform(window, frame)
        view = cv2.warpPerspective(photo, homography, size, borderMode=cv2.BORDER_REPLICATE)
        return Image.fromarray(_relit(view, rng) if self.photometric else view), homography

    def _window(self, half: Array, rng: np.random.Generator) -> Array:
        """A convex part of the photo, measured from its centre."""
        while True:
            corners = _CORNERS * (1 - self.difficulty * rng.random((4, 2))) * half
            if cv2.isContourConvex(corners.astype(np.float32)) or not half.all():
                break
        angle = np.radians(rng.uniform(-self.max_degrees, self.max_degrees))
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        corners = (corners - corners.mean(axis=0)) @ turn
        corners /= max(1, (np.abs(corners) / np.maximum(half, 1)).max())
        room = -half - corners.min(axis=0), half - corners.max(axis=0)
        return np.asarray(
            corners + self.difficulty * (room[0] + rng.random(2) * (room[1] - room[0]))
        )


def _relit(view: Array, rng: np.random.Generator) -> Array:
    if rng.random() < 0.2:
        view = cv2.createCLAHE(rng.uniform(1, 4)).apply(view)
    light: Array = view.astype(np.float32) / 255
    if rng.random() < 0.3:
        light **= np.exp(rng.uniform(-0.6, 0.6))
    if rng.random() < 0.5:
        light = light * rng.uniform(0.6, 1.2) - rng.uniform(0, 0.15)
    if rng.random() < 0.2:
        light = cv2.GaussianBlur(light, (0, 0), rng.uniform(0.5, 2))
    if rng.random() < 0.1:
        streak = np.zeros((7, 7), np.float32)
        x, y = map(int, rng.integers(7, size=2))
        cv2.line(streak, (x, y), (6 - x, 6 - y), (1,))
        light = cv2.filter2D(light, -1, streak / streak.sum())
    if rng.random() < 0.3:
        light = light + rng.uniform(0, 0.04) * rng.standard_normal(light.shape, np.float32)
    view = (light * 255).clip(0, 255).round().astype(np.uint8)
    if rng.random() < 0.2:
        _, jpeg = cv2.imencode(".jpg", view, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(10, 70))])
        view = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))
    return view
