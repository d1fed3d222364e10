"""Random mappings from a target's points (..., 2) to the source's, with both in [-1, 1]."""

from collections.abc import Callable
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from expframe.data.image_pairs import project

Array = NDArray[Any]
Kind = Literal["homography", "affine", "tps", "affine_tps"]
Mapping = Callable[[Array], Array]

_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32)
_CONTROL_POINTS = np.array([[x, y] for y in (-1, 0, 1) for x in (-1, 0, 1)], np.float64)


def random_mapping(kind: Kind, strength: float, rng: np.random.Generator) -> Mapping:
    """At a `strength` of 1, corners and control points move by up to a quarter of the side."""
    if kind == "homography":
        moved = _CORNERS + rng.uniform(-0.5, 0.5, (4, 2)) * strength
        matrix = cv2.getPerspectiveTransform(_CORNERS, moved.astype(np.float32))
        return lambda points: project(points, matrix)
    if kind == "tps":
        return _thin_plate_spline(0.5 * strength, rng)
    affine = _affine(strength, rng)
    if kind == "affine":
        return affine
    spline = _thin_plate_spline(0.15 * strength, rng)
    return lambda points: affine(spline(points))


def rotation(angle: float) -> Array:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _affine(strength: float, rng: np.random.Generator) -> Mapping:
    turn, axes = (rotation(angle) for angle in rng.uniform(-1, 1, 2) * strength * np.pi / 12)
    matrix = turn @ axes.T @ np.diag(1 + rng.uniform(-0.45, 0.45, 2) * strength) @ axes
    shift = rng.uniform(-0.25, 0.25, 2) * strength
    return lambda points: points @ matrix.T + shift


def _thin_plate_spline(reach: float, rng: np.random.Generator) -> Mapping:
    """Bookstein (1989), through a grid of 3 x 3."""

    def basis(points: Array) -> Array:
        squares = np.square(points[..., None, :] - _CONTROL_POINTS).sum(axis=-1)
        radial = squares * np.log(np.maximum(squares, 1e-12))
        return np.concatenate([radial, np.ones_like(points[..., :1]), points], axis=-1)

    upper = basis(_CONTROL_POINTS)
    system = np.vstack([upper, np.hstack([upper[:, -3:].T, np.zeros((3, 3))])])
    moved = _CONTROL_POINTS + rng.uniform(-reach, reach, _CONTROL_POINTS.shape)
    weights = np.linalg.solve(system, np.vstack([moved, np.zeros((3, 2))]))
    return lambda points: basis(points) @ weights


def perturbation(grid: Array, rng: np.random.Generator) -> Array:
    """Small elastic shifts in a few spots of a pixel grid (H, W, 2), as PDC-Net trains with."""
    coarse = 32  # the shifts' size does not depend on the grid on which they are smoothed
    noise = cv2.GaussianBlur(
        rng.uniform(-1, 1, (coarse, coarse, 2)), (0, 0), coarse * rng.uniform(0.1, 0.14)
    )
    field = cv2.resize(
        noise * coarse * rng.uniform(1, 1.4), grid.shape[1::-1], interpolation=cv2.INTER_CUBIC
    )
    spots = np.zeros(grid.shape[:2])
    for _ in range(rng.integers(5, 16)):
        centre, sigma = rng.random(2) * grid.shape[1::-1], rng.integers(3, 11)
        spots += 2 * np.exp(-np.square(grid - centre).sum(axis=-1) / (2 * sigma**2))
    return np.asarray(field * spots.clip(max=1)[..., None])
