"""Reconstructions by COLMAP (Schönberger and Frahm, CVPR 2016), in its text or binary format."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from pydantic import PositiveFloat
from scipy.sparse import csr_array
from scipy.spatial.transform import Rotation

from expframe.data.io.paths import is_file, list_folder, walk
from expframe.data.posed.cameras import Array, Size, camera_matrix, pose_matrix
from expframe.data.posed.dataset import PosedImages
from expframe.data.posed.views import PosedImage, Scene
from expframe.errors import InputError
from expframe.utils.files import read_text

# In the order of their numbers: each model's count of focal lengths, and of all its parameters.
_MODELS = {
    "SIMPLE_PINHOLE": (1, 3),
    "PINHOLE": (2, 4),
    "SIMPLE_RADIAL": (1, 4),
    "RADIAL": (1, 5),
    "OPENCV": (2, 8),
}
_OBSERVATION = np.dtype([("xy", "<f8", 2), ("point", "<i8")])


class _Image(NamedTuple):
    name: str
    pose: Sequence[float]  # a quaternion (w, x, y, z), and a translation
    camera: int
    points: Array  # the numbers of the 3D points that it sees, and -1 for other keypoints


def pinhole_matrix(model: str, parameters: Sequence[float], where: Path | str) -> Array:
    """From one of COLMAP's camera models, which must have no distortion."""
    focals, count = _MODELS.get(model, (0, 0))
    if len(parameters) != count or any(parameters[focals + 2 :]):
        raise InputError(
            f"{where} has a camera with distortion, {model}. Run `colmap image_undistorter`, and "
            "use its output."
        )
    return camera_matrix(parameters[0], *parameters[focals - 1 : focals + 2])


@dataclass(eq=False, kw_only=True)
class Colmap(PosedImages):
    """A scene is a folder, at any depth, with `images/` and a model in `sparse/` or `sparse/0/`.
    Depth comes from `stereo/depth_maps/`, where COLMAP's dense stage has run."""

    images: str = "images"
    max_depth: PositiveFloat = 1000  # in each reconstruction's own unit

    def _image_folders(self) -> list[Path]:
        return [self.root / self.images]

    def _find_scenes(self) -> Mapping[str, Sequence[Path]]:
        scenes = {}
        for folder, _ in sorted(walk(self.root)):
            places = (folder / "sparse", folder / "sparse/0")
            files = (place / f"images.{kind}" for place in places for kind in ("bin", "txt"))
            if (folder / self.images).is_dir() and (file := next(filter(is_file, files), None)):
                scenes[folder.relative_to(self.root).as_posix()] = [folder, file]
        if not scenes:
            raise InputError(
                f"No folder in {self.root} has {self.images}/ and sparse/images.bin or .txt. Set "
                "the root to COLMAP's workspace, and dataset.images to its folder of images."
            )
        # A workspace's `dense/` is the same scene again, without distortion.
        folders = {folder for folder, _ in scenes.values()}
        dense = {above for f in folders for above in (f, f.parent) if above.name == "dense"}
        return {name: found for name, found in scenes.items() if found[0] / "dense" not in dense}

    def _read_scene(self, sources: Sequence[Path]) -> Scene:
        folder, file = sources
        try:
            cameras = dict(_read_cameras(file.with_stem("cameras")))
            images = sorted(_read_images(file), key=lambda image: image.name)
            views = [self._view(folder, image, *cameras[image.camera]) for image in images]
        except (OSError, LookupError, ValueError, struct.error) as error:
            message = f"Cannot read the COLMAP model in {file.parent} ({error!r})."
            raise InputError(f"{message} Export it again.") from None
        unregistered = set(filter(is_file, list_folder(folder / self.images)))
        self._drop("images without a pose", sorted(unregistered - {view.image for view in views}))
        if not any((image.points >= 0).any() for image in images):
            return Scene(dict(enumerate(views)))
        return Scene(dict(enumerate(views)), lambda ns: _shared_points([images[n] for n in ns]))

    def _view(self, folder: Path, image: _Image, camera: Array, size: Size) -> PosedImage:
        rotation = Rotation.from_quat(np.roll(image.pose[:4], -1)).as_matrix()
        depth = folder / "stereo/depth_maps" / f"{image.name}.geometric.bin"
        file, pose = folder / self.images / image.name, pose_matrix(rotation, image.pose[4:])
        return PosedImage(file, camera, pose, size, depth if is_file(depth) else None, _read_depth)


def _shared_points(images: Sequence[_Image]) -> Array:
    """The share of a row's 3D points that the column sees too."""
    seen = [np.unique(image.points[image.points >= 0]) for image in images]
    counts, (_, columns) = list(map(len, seen)), np.unique(np.hstack(seen), return_inverse=True)
    sees = csr_array((np.ones(len(columns), np.float32), columns, np.cumsum([0, *counts])))
    return np.asarray((sees @ sees.T).toarray() / np.maximum(counts, 1)[:, None])


def _read_cameras(file: Path) -> Iterator[tuple[int, tuple[Array, Size]]]:
    for number, model, width, height, *parameters in _camera_rows(file):
        camera = pinhole_matrix(model, list(map(float, parameters)), file)
        camera[:2, 2] -= 0.5  # COLMAP counts from the first pixel's corner
        yield int(number), (camera, (int(width), int(height)))


def _camera_rows(file: Path) -> Iterator[Sequence[Any]]:
    if file.suffix == ".txt":
        yield from (line.split() for line in _lines(file) if line)
        return
    with file.open("rb") as stream:
        for _ in range(*_unpack(stream, "Q")):
            number, kind, width, height = _unpack(stream, "IiQQ")
            model = dict(enumerate(_MODELS)).get(kind, f"number {kind}")
            count = _MODELS.get(model, (0, 1))[1]
            yield number, model, width, height, *_unpack(stream, f"{count}d")


def _read_images(file: Path) -> Iterator[_Image]:
    if file.suffix == ".txt":
        lines = iter(_lines(file))
        for line in filter(None, lines):  # the line after each has its keypoints, and may be empty
            cells = line.split(maxsplit=9)
            points = np.array(next(lines, "").split()[2::3], np.int64)
            yield _Image(cells[9], list(map(float, cells[1:8])), int(cells[8]), points)
        return
    with file.open("rb") as stream:
        for _ in range(*_unpack(stream, "Q")):
            _, *pose, camera = _unpack(stream, "I7dI")
            name = b"".join(iter(lambda: _unpack(stream, "c")[0], b"\0")).decode()
            observed = np.fromfile(stream, _OBSERVATION, *_unpack(stream, "Q"))
            yield _Image(name, pose, camera, observed["point"])


def _read_depth(file: Path) -> Array:
    try:
        width, height, _, content = file.read_bytes().split(b"&", 3)
        return np.frombuffer(content, "<f4").reshape(int(height), int(width))
    except ValueError:
        raise InputError(
            f"{file} is cut off, or is no depth map of COLMAP's. Replace it."
        ) from None


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in read_text(file).splitlines() if not line.startswith("#")]


def _unpack(stream: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))
