"""Crops, resizes, flips and rotations as one matrix, by which an image is resampled once."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image

from expframe.data.pixels import AnyImage, LazyImage, Pixels, channels_first, is_lazy, pixels_of

Matrix = NDArray[np.float64]
Row = tuple[float, float, float]
Interpolation = Literal["bilinear", "bicubic", "area"]
_IDENTITY = (1, 0, 0), (0, 1, 0)


class View(NamedTuple):
    """What a chain of geometry shows of an image. The affine map `rows` takes the image's points to
    the view's, with (0, 0) at the top left corner of the first pixel."""

    width: int
    height: int
    rows: tuple[Row, Row] = _IDENTITY  # plain numbers are faster than NumPy's
    interpolation: Interpolation = "bilinear"
    depth_factor: float = 1

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def matrix(self) -> Matrix:
        return np.array([*self.rows, (0, 0, 1)], np.float64)

    def then(self, rows: Sequence[Row], width: int, height: int) -> "View":
        (a, b, x), (c, d, y) = self.rows
        first, second = [(p * a + q * c, p * b + q * d, p * x + q * y + r) for p, q, r in rows]
        return View(width, height, (first, second), self.interpolation, self.depth_factor)

    def crop(self, left: int, top: int, width: int, height: int) -> "View":
        return self.then([(1, 0, -left), (0, 1, -top)], width, height)

    def resize(self, width: int, height: int) -> "View":
        return self.then([(width / self.width, 0, 0), (0, height / self.height, 0)], width, height)

    def flip(self, horizontal: bool, vertical: bool) -> "View":
        x = (-1, 0, self.width) if horizontal else (1, 0, 0)
        return self.then([x, (0, -1, self.height) if vertical else (0, 1, 0)], *self.size)

    def rotate(self, degrees: float) -> "View":
        centre = self.width / 2, self.height / 2
        return self.then(cv2.getRotationMatrix2D(centre, degrees, 1).tolist(), *self.size)


def between_centres(matrix: Matrix) -> Matrix:
    """The same mapping, for points whose pixel centres lie at whole numbers."""
    (a, b, x), (c, d, y), _ = matrix.tolist()
    return np.array([(a, b, x + (a + b - 1) / 2), (c, d, y + (c + d - 1) / 2), (0, 0, 1)])


def resample(image: Any, view: View, for_training: bool) -> tuple[AnyImage, View]:
    """Also gives the view as it was taken, with its window moved to whole pixels. Training may
    decode at a reduced size, and resizes with torch's faster kernel. Evaluation uses Pillow's, so
    that a deployed model's input can be the same to the bit."""
    lazy = image
    if not is_lazy(image):
        given = pixels_of(image)
        lazy = LazyImage.of(given if given.dtype == np.uint8 else given.astype(np.float32))
    (a, b, x), (c, d, y) = view.rows
    shrinkage = 1 / max(math.hypot(a, c), math.hypot(b, d))
    step = max(n for n in lazy.reductions if n == 1 or (for_training and n <= shrinkage))
    render: Callable[[Pixels], Pixels] = partial(_warp, view, step, shrinkage / step)
    if b == c == 0:
        left, right = (round((edge - x) / a / step) for edge in (0, view.width))
        top, bottom = (round((edge - y) / d / step) for edge in (0, view.height))
        columns, rows = slice(*sorted((left, right))), slice(*sorted((top, bottom)))
        spans = zip((columns, rows), lazy.size, strict=True)
        if all(0 <= span.start < span.stop < length / step + 1 for span, length in spans):
            window = [step * n for n in (left, top, right - left, bottom - top)]  # < 0 if flipped
            view = view._replace(rows=_IDENTITY).crop(*window).resize(*view.size)

            def render(pixels: Pixels) -> Pixels:
                resized = _resize(pixels[rows, columns], view, for_training)
                return resized[:: 1 if d > 0 else -1, :: 1 if a > 0 else -1]

    if for_training:
        pixels = render(lazy.scaled(lazy.values(step)))
    else:
        pixels = lazy.cached((view, lazy.value_range), lambda: render(lazy.scaled(lazy.decode(1))))
    if not isinstance(image, Image.Image):
        return channels_first(pixels), view
    return Image.fromarray(pixels[..., 0]) if image.mode[0] in "IF" else LazyImage.of(pixels), view


def _resize(pixels: Pixels, view: View, is_fast: bool) -> Pixels:
    (width, height), method = view.size, view.interpolation
    if pixels.shape[:2] == (height, width):
        return pixels
    if method == "area":
        shrinks = width < pixels.shape[1] or height < pixels.shape[0]
        flag = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        return _by_channel(pixels, lambda plane: cv2.resize(plane, view.size, interpolation=flag))
    if not is_fast:
        kind = Image.Resampling[method.upper()]
        return _by_channel(pixels, lambda plane: Image.fromarray(plane).resize(view.size, kind))
    # The kernel is twice as fast for channels-last, which it knows only by torch's own strides.
    batch = torch.from_numpy(pixels.copy())[None].permute(0, 3, 1, 2)
    resized = F.interpolate(batch, (height, width), mode=method, antialias=True)
    return np.asarray(resized.numpy()[0].transpose(1, 2, 0))


def _warp(view: View, step: int, shrinkage: float, pixels: Pixels) -> Pixels:
    """What lies outside the image is grey."""
    matrix = between_centres(view.matrix * (step, step, 1))[:2]
    grey = [128 if pixels.dtype == np.uint8 else 0.5] * 3

    def warp(plane: Pixels) -> Pixels:
        if shrinkage > 1.1:  # as much blur as an antialiased resize has, or rotations look sharper
            plane = cv2.GaussianBlur(plane, (0, 0), math.sqrt((shrinkage**2 - 0.5) / 6))
        return cv2.warpAffine(plane, matrix, view.size, borderValue=grey)

    return _by_channel(pixels, warp)


def _by_channel(pixels: Pixels, function: Callable[[Pixels], Any]) -> Pixels:
    """OpenCV and Pillow take RGB bytes whole, and all else as planes. A very large photo goes as
    planes too, since Pillow would copy it whole."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3 and pixels.size < 150e6:
        return np.asarray(function(pixels))
    return np.dstack([np.asarray(function(plane)) for plane in pixels.transpose(2, 0, 1)])
