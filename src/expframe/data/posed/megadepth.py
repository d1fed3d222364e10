"""MegaDepth (Li and Snavely, CVPR 2018), by the scene files of D2-Net, glue-factory or LoFTR."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveFloat

from expframe.data.io.arrays import open_hdf5
from expframe.data.io.npz import read_npz
from expframe.data.io.paths import is_file, list_folder
from expframe.data.posed.cameras import Array
from expframe.data.posed.dataset import PosedImages
from expframe.data.posed.views import PosedImage, Scene
from expframe.errors import InputError

_VIEW_KEYS = ("image_paths", "depth_paths", "intrinsics", "poses")


@dataclass(frozen=True)
class SceneInfo:
    """Each list has an entry for every image of the reconstruction, which is None for most."""

    file: Path
    arrays: Mapping[str, Any]

    @classmethod
    def read(cls, file: Path) -> "SceneInfo":
        arrays = read_npz(file, [*_VIEW_KEYS, "overlap_matrix", "pair_infos"])
        if missing := [key for key in _VIEW_KEYS if key not in arrays]:
            raise InputError(f"{file} has no '{missing[0]}'. Is it one of MegaDepth's scene files?")
        if not arrays.keys() & {"overlap_matrix", "pair_infos"}:
            raise InputError(f"{file} has no 'overlap_matrix' and no 'pair_infos'. Replace it.")
        return cls(file, arrays)

    def pairs(self) -> Iterator[tuple[int, int, float]]:
        """LoFTR's, each with its overlap."""
        for (first, second), overlap, *_ in self.arrays.get("pair_infos", ()):
            yield int(first), int(second), float(overlap)

    def view(self, number: int) -> tuple[str, str | None, Array, Array]:
        image, depth, camera, pose = (self.arrays[key][number] for key in _VIEW_KEYS)
        return str(image), depth, np.asarray(camera, np.float64), np.asarray(pose, np.float64)


@dataclass(eq=False, kw_only=True)
class MegaDepth(PosedImages):
    """`root/scene_info/SCENE*.npz`, with the images and the depth maps that those name."""

    scene_info: Path = Path("scene_info")
    max_depth: PositiveFloat = 1000  # in each reconstruction's own unit

    def _image_folders(self) -> list[Path]:
        return [self.root / "Undistorted_SfM"]

    def _find_scenes(self) -> Mapping[str, Sequence[Path]]:
        folder, scenes = self.root / self.scene_info.expanduser(), defaultdict(list)
        for file in (file for file in list_folder(folder) if file.suffix == ".npz"):
            scenes[file.stem.replace(".", "_").partition("_")[0]].append(file)
        if not scenes:
            raise InputError(
                f"{folder} holds no .npz file. Set dataset.scene_info to their folder."
            )
        return scenes

    def _read_scene(self, sources: Sequence[Path]) -> Scene:
        infos, views = list(map(SceneInfo.read, sources)), {}
        for info in infos:
            for number in np.flatnonzero([path is not None for path in info.arrays["image_paths"]]):
                image, depth, camera, pose = info.view(int(number))
                file = self._depth_file(Path(depth), Path(image)) if depth else None
                views[int(number)] = PosedImage(self.root / image, camera, pose, None, file, _depth)

        def overlaps(numbers: Sequence[int]) -> Array:
            if (shares := infos[0].arrays.get("overlap_matrix")) is None:
                shares = np.zeros([len(infos[0].arrays["poses"])] * 2, np.float32)
                for first, second, overlap in (pair for info in infos for pair in info.pairs()):
                    shares[first, second] = shares[second, first] = overlap
            return np.asarray(shares[np.ix_(numbers, numbers)])

        return Scene(dict(sorted(views.items())), overlaps)

    def _depth_file(self, depth: Path, image: Path) -> Path:
        """glue-factory's download has the maps in another folder than its scene files say."""
        moved = self.root / "depth_undistorted" / image.parent.parent.name / depth.name
        return moved if is_file(moved) else self.root / depth


def _depth(file: Path) -> Array:
    with open_hdf5(file) as content:
        return np.asarray(content["depth"])
