"""Recordings of an RGB-D camera, with a colour image, a depth map and a pose for each frame."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import PositiveFloat

from expframe.data.io.arrays import array_size, read_array, read_matrix
from expframe.data.io.npz import read_npz
from expframe.data.io.paths import find_child, is_file, is_image, list_folder, walk
from expframe.data.posed.cameras import Array, Intrinsics, camera_matrix
from expframe.data.posed.dataset import PosedImages
from expframe.data.posed.views import PosedImage, Scene
from expframe.errors import InputError
from expframe.utils.files import read_text
from expframe.utils.problems import read_each

_KINDS = ("color", "depth", "pose")
_FRAME = re.compile(r"(.+)\.(color|depth|pose)")
_INTRINSICS = ("camera-intrinsics.txt", "intrinsics.txt")


@dataclass(frozen=True)
class SensorDepth:
    """Reads whole numbers, of which the largest means that there was no reading, or floats."""

    units_per_metre: float

    def __call__(self, file: Path) -> Array:
        if (values := read_array(file)).itemsize == 1:
            raise InputError(f"{file} has 8 bits, so it is a picture of depth. Use the 16-bit one.")
        if values.dtype.kind != "f":
            values = np.where(values < np.iinfo(values.dtype).max, values, 0)
        return np.asarray(values / np.float32(self.units_per_metre))


@dataclass(eq=False, kw_only=True)
class RgbdFrames(PosedImages):
    """A scene is a folder, at any depth, with `NAME.color.jpg`, `NAME.depth.png` and
    `NAME.pose.txt` as in 7-Scenes, or with `color/`, `depth/` and `pose/` as in ScanNet. A pose
    leads from the camera to the world. The intrinsics are the depth map's."""

    scale: PositiveFloat = 1000
    intrinsics: Intrinsics | None = None
    color_intrinsics: Intrinsics | None = None

    def _find_scenes(self) -> Mapping[str, Sequence[Path]]:
        folders = []
        for folder, names in walk(self.root):
            if folder.name == "pose" and folder != self.root:
                folders.append(folder.parent)
            elif any(name.endswith(".pose.txt") for name in names):
                folders.append(folder)
        if not folders:
            raise InputError(
                f"{self.root} holds no NAME.pose.txt and no pose/NAME.txt. Set the root to a "
                "folder of RGB-D frames, or to one above."
            )
        return {folder.relative_to(self.root).as_posix(): [folder] for folder in sorted(folders)}

    def _test_scenes(self) -> set[str]:
        """Each room of 7-Scenes has a list, whose `sequence3` is the folder `seq-03`."""
        listed = set()
        for room in {folder.parent for (folder,) in self._sources.values()}:
            if room.is_relative_to(self.root) and (file := find_child(room, "TestSplit.txt")):
                listed |= {room / f"seq-{int(n):02d}" for n in re.findall(r"\d+", read_text(file))}
        return {name for name, (folder,) in self._sources.items() if folder in listed}

    def _read_scene(self, sources: Sequence[Path]) -> Scene:
        if self.color_intrinsics and self.for_task == "depth":
            raise InputError(
                "Depth must be registered to its image. Drop dataset.color_intrinsics."
            )
        files = self._frame_files(folder := sources[0])
        names = sorted(set(files["color"]).intersection(*files.values()), key=_in_time_order)
        labels = (files["depth"] | files["pose"]).items()
        self._refuse_strays([file for name, file in labels if name not in files["color"]])
        self._refuse_unlabelled([files["color"][n] for n in sorted(files["color"].keys() - names)])
        if not names:
            return Scene({})
        camera, size = self._camera_of(folder), array_size(files["depth"][names[0]])
        colour = camera_matrix(*self.color_intrinsics) if self.color_intrinsics else None
        read_depth = SensorDepth(self.scale)

        def read_view(name: str) -> PosedImage:
            image, depth, pose = (files[kind][name] for kind in _KINDS)
            return PosedImage(image, camera, _read_pose(pose), size, depth, read_depth, colour)

        return Scene(dict(enumerate(read_each(read_view, names))))

    def _frame_files(self, folder: Path) -> dict[str, dict[str, Path]]:
        """By kind, and by the frame's name."""
        found = [(kind, f.stem, f) for kind in _KINDS for f in list_folder(folder / kind)]
        matches = ((_FRAME.fullmatch(file.stem), file) for file in list_folder(folder))
        found += [(match[2], match[1], file) for match, file in matches if match]
        files: dict[str, dict[str, Path]] = {kind: {} for kind in _KINDS}
        for kind, name, file in found:
            if kind == "color" and not is_image(file):
                self._drop("files that are no images", [file])
            elif (other := files[kind].setdefault(name, file)) != file:
                raise InputError(f"{other} and {file} are of one frame. Move one away.")
        return files

    def _camera_of(self, folder: Path) -> Array:
        if self.intrinsics:
            return camera_matrix(*self.intrinsics)
        above = (parent for parent in (folder, *folder.parents) if parent.is_relative_to(self.root))
        files = [folder / "intrinsic/intrinsic_depth.txt"]
        files += filter(None, (find_child(parent, *_INTRINSICS) for parent in above))
        if file := next(filter(is_file, files), None):
            return read_matrix(file, (3, 4))[:3, :3]
        raise InputError(
            f"{folder} has no {_INTRINSICS[0]} and no intrinsic/intrinsic_depth.txt. Add one, or "
            "set 'dataset.intrinsics=[FX,FY,CX,CY]'. Those of 7-Scenes are [585,585,320,240]."
        )


@dataclass(eq=False, kw_only=True)
class ScanNet(RgbdFrames):
    """Dai et al. (CVPR 2017). `intrinsics_file` is LoFTR's `intrinsics.npz`, for scenes that were
    exported without their own."""

    intrinsics_file: Path | None = None

    def _find_scenes(self) -> Mapping[str, Sequence[Path]]:
        scenes = super()._find_scenes()
        if not any((folder / "pose").is_dir() for (folder,) in scenes.values()):
            raise InputError(f"No scene in {self.root} has a folder pose/. Use dataset=rgbd.")
        return scenes

    def _place_of(self, scene: str) -> str:
        """`scene0000_00` and `scene0000_01` are scans of one room."""
        return re.sub(r"_\d\d$", "", scene)

    def _camera_of(self, folder: Path) -> Array:
        if self.intrinsics_file is None:
            return super()._camera_of(folder)
        if folder.name not in self._listed_cameras:
            raise InputError(f"{self.intrinsics_file} has no {folder.name}. Name another file.")
        return np.asarray(self._listed_cameras[folder.name], np.float64)

    @cached_property
    def _listed_cameras(self) -> Mapping[str, Array]:
        assert self.intrinsics_file
        return read_npz(self.intrinsics_file)


def _read_pose(file: Path) -> Array:
    """From the world to the camera. A frame that was not tracked has infinite numbers."""
    pose = read_matrix(file, (4,))
    if not np.isfinite(pose).all():
        return pose
    with suppress(np.linalg.LinAlgError):
        if np.allclose(pose[3], [0, 0, 0, 1]):
            return np.linalg.inv(pose)
    raise InputError(f"{file} is no pose. Write a 4x4 matrix row by row, ending with 0 0 0 1.")


def _in_time_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
