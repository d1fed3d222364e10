"""Sending one image's points into another, by their depth and the cameras' relative pose."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from expframe.data.pixels import size_of
from expframe.data.posed.cameras import Array, Size, resize_matrix
from expframe.interfaces.task import Sample

_SAME_SURFACE = 0.05  # two depths within this share of each other


@dataclass(frozen=True)
class DepthMap:
    """It has its own camera and is looked up by ray, so transforms need not resample it."""

    values: Array  # (H, W), along the camera's axis, and 0 where unknown
    camera: Array

    def nearest(self, points: Array) -> Array:
        """On the rays through points (3, n) of the camera's frame. 0 where it is unknown."""
        columns, rows = np.floor(_pixels(self.camera, points) + 0.5)
        is_inside = _is_inside(columns, rows, self.values.shape[::-1])
        places = np.where(is_inside, rows * self.values.shape[1] + columns, 0).astype(np.int64)
        return np.where(is_inside, self.values.take(places), 0).astype(np.float64)

    def interpolated(self, points: Array) -> Array:
        """Inverse depth is linear on a plane. Across an edge or a hole, the nearest pixel's."""
        (x, y), (height, width) = _pixels(self.camera, points), self.values.shape
        left, top = np.floor(x).clip(0, width - 2), np.floor(y).clip(0, height - 2)
        places = (top * width + left).astype(np.int64) + np.array([[0], [1], [width], [width + 1]])
        around, nearest = self.values.take(places, mode="clip"), self.nearest(points)
        is_smooth = (nearest > 0) & (around.min(0) > around.max(0) * (1 - _SAME_SURFACE))
        x, y = x - left, y - top
        weights = np.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y])
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(is_smooth, 1 / (weights / around).sum(0), nearest)

    def thinned(self, stride: int) -> "DepthMap":
        camera = np.diag([1 / stride, 1 / stride, 1]) @ self.camera
        return DepthMap(self.values[::stride, ::stride].copy(), camera)

    def points(self) -> Array:
        """(3, n) in the camera's frame, for the pixels that have a depth."""
        rows, columns = np.nonzero(self.values)
        return np.asarray(_rays(self.camera, columns, rows) * self.values[rows, columns])


@dataclass(frozen=True)
class Reprojection:
    """From the first image of a pair into the second."""

    cameras: tuple[Array, Array]
    sizes: tuple[Size, Size]
    depths: tuple[DepthMap, DepthMap]
    pose: Array

    @classmethod
    def of(cls, sample: Sample) -> "Reprojection | None":
        """`depth0` and `depth1` may also be plain maps of any size that cover their images."""
        if not {"image0", "image1", "K0", "K1", "depth0", "depth1", "pose"} <= sample.keys():
            return None
        cameras = np.asarray(sample["K0"], np.float64), np.asarray(sample["K1"], np.float64)
        sizes = size_of(sample["image0"]), size_of(sample["image1"])
        first, second = map(_as_depth_map, (sample["depth0"], sample["depth1"]), cameras, sizes)
        return cls(cameras, sizes, (first, second), np.asarray(sample["pose"], np.float64))

    def inverse(self) -> "Reprojection":
        return Reprojection(
            self.cameras[::-1], self.sizes[::-1], self.depths[::-1], np.linalg.inv(self.pose)
        )

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """Where points (n, 2) land, and whether they are seen there. A point without depth lands at
        NaN, and one behind the second camera at infinity."""
        rays = _rays(self.cameras[0], *points.T)
        depths = self.depths[0].interpolated(rays)
        moved = (
            self.pose[:3, :3] @ (rays * np.where(depths > 0, depths, np.nan)) + self.pose[:3, 3:]
        )
        landed = np.where(moved[2] <= 0, np.inf, _pixels(self.cameras[1], moved))
        is_inside = _is_inside(landed[0] + 0.5, landed[1] + 0.5, self.sizes[1])
        return landed.T, is_inside & _is_seen(moved[2], self.depths[1].nearest(moved))

    def flow(self) -> tuple[Array, Array]:
        """(2, H, W), and the mask of the pixels that the second image sees."""
        width, height = self.sizes[0]
        grid = np.indices((height, width))[::-1].reshape(2, -1).T
        landed, is_seen = self(grid)
        flow = np.where(is_seen, (landed - grid).T, 0).astype(np.float32)
        return flow.reshape(2, height, width), is_seen.reshape(height, width)


def overlaps(maps: Sequence[DepthMap], poses: Sequence[Array], step: int = 1) -> Array:
    """(n, n): the share of a row's measured pixels that land on a depth of the column's that is
    within 5% of their own. Every `step`-th pixel is tried."""
    sizes = np.array([depth.values.shape[::-1] for depth in maps])[:, :, None]
    starts = np.cumsum([0, *sizes.prod(axis=1).ravel()])[:-1, None]
    values = np.concatenate([depth.values.ravel() for depth in maps])
    to_pixels = np.stack([d.camera @ pose[:3] for d, pose in zip(maps, poses, strict=True)])
    shares = np.zeros((len(maps), len(maps)), np.float32)
    for row, (depth, pose) in enumerate(zip(maps, poses, strict=True)):
        if (points := depth.points()[:, ::step]).size:
            landed = to_pixels @ np.linalg.inv(pose) @ np.vstack([points, np.ones_like(points[0])])
            pixels = np.floor(landed[:, :2] / landed[:, 2:].clip(min=1e-9) + 0.5)
            is_inside = ((pixels >= 0) & (pixels < sizes)).all(axis=1)
            places = np.where(is_inside, starts + pixels[:, 1] * sizes[:, 0] + pixels[:, 0], 0)
            is_seen = _is_seen(landed[:, 2], values[places.astype(np.int64)])
            shares[row] = (is_inside & is_seen).mean(axis=1)
    return shares


def _is_seen(own: Array, found: Array) -> Array:
    return np.asarray(abs(found - own) < _SAME_SURFACE * own)


def _rays(camera: Array, x: Array, y: Array) -> Array:
    """(3, n), each with a z of 1."""
    return np.asarray(np.linalg.inv(camera) @ np.stack([x, y, np.ones_like(x)]))


def _pixels(camera: Array, points: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(camera[:2] @ points / points[2])


def _is_inside(x: Array, y: Array, size: Sequence[int]) -> Array:
    return np.asarray((x >= 0) & (y >= 0) & (x < size[0]) & (y < size[1]))


def _as_depth_map(depth: DepthMap | Array, camera: Array, size: Size) -> DepthMap:
    if isinstance(depth, DepthMap):
        return depth
    values = np.nan_to_num(np.squeeze(np.asarray(depth, np.float32)), posinf=0).clip(min=0)
    return DepthMap(values, resize_matrix(size, values.shape[::-1]) @ camera)
