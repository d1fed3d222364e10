"""A view, which is an image with its camera and perhaps its depth, and a scene of such views."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from expframe.data.cache import cache
from expframe.data.io.arrays import read_array
from expframe.data.io.decoding import open_image
from expframe.data.posed.cameras import Array, Size, has_same_shape, resize_matrix
from expframe.data.posed.reprojection import DepthMap, overlaps
from expframe.errors import InputError
from expframe.utils.digests import file_digests

MAX_FRAMES = 2000
"""Of a scene whose overlaps are measured here, since the work grows with the square."""
_THINNED_WIDTH, _PIXEL_STEP = 160, 37


@dataclass(frozen=True, eq=False)
class PosedImage:
    """The image and the depth map each show all that `camera` does, at any resolution."""

    image: Path
    camera: Array
    pose: Array  # from the world to the camera
    size: Size | None = None  # that `camera` is for; None for the image's own
    depth: Path | None = None
    read_depth: Callable[[Path], Array] = read_array
    image_camera: Array | None = None  # where the image has a lens of its own, in its own pixels

    @property
    def files(self) -> list[Path]:
        return [self.image, self.depth] if self.depth else [self.image]

    def open(self) -> tuple[Image.Image, Array]:
        """The image, and the camera for its pixels."""
        image = open_image(self.image)
        if self.image_camera is not None:
            return image, self.image_camera
        return image, self._camera_for(self.image, image.size)

    def depth_map(self) -> DepthMap:
        if self.depth is None:
            raise InputError(f"{self.image} has no depth map. Add one, or leave the image out.")
        if (values := self.read_depth(self.depth)).ndim != 2:
            raise InputError(f"{self.depth} is {values.shape}. Save it with one channel.")
        values = np.nan_to_num(values.astype(np.float32), posinf=0).clip(min=0)
        return DepthMap(values, self._camera_for(self.depth, values.shape[::-1]))

    def _camera_for(self, file: Path, size: Any) -> Array:
        own = self.size or open_image(self.image).size
        if not has_same_shape(own, size):
            raise InputError(
                f"{file} is {size[0]}x{size[1]}, and its camera is for {own[0]}x{own[1]}. Was it "
                "cropped, or turned by an EXIF tag? Restore it."
            )
        return np.asarray(resize_matrix(own, size) @ self.camera)


@dataclass(frozen=True)
class Scene:
    views: Mapping[int, PosedImage]  # by their numbers in the scene's own files
    overlaps: Callable[[Sequence[int]], Array] | None = None
    """Between the views of these numbers, if the files tell. Otherwise depth does."""

    def overlaps_of(self, numbers: Sequence[int]) -> Array:
        if self.overlaps is not None:
            return self.overlaps(numbers)
        views = [self.views[number] for number in numbers]
        if not all(view.depth for view in views):
            raise InputError(
                f"{views[0].image.parent} has no depth and no 3D points by which to choose pairs. "
                "Triangulate some, or list the pairs."
            )
        if len(views) > MAX_FRAMES:
            raise InputError(
                f"{views[0].image.parent} has {len(views)} frames, and overlaps are measured among "
                f"at most {MAX_FRAMES}. Take fewer with dataset.every, or list the pairs."
            )
        cameras = np.array([[*v.camera.ravel(), *v.pose.ravel(), *(v.size or ())] for v in views])
        depths = list(file_digests([view.depth for view in views if view.depth]).values())
        key = "overlaps", depths, views[0].read_depth, cameras.tobytes()
        return cache.get(key, lambda: {"shares": _measured_overlaps(views)})["shares"]


def _measured_overlaps(views: Sequence[PosedImage]) -> Array:
    maps = (view.depth_map() for view in views)
    thinned = [depth.thinned(max(1, depth.values.shape[1] // _THINNED_WIDTH)) for depth in maps]
    return overlaps(thinned, [view.pose for view in views], _PIXEL_STEP)
