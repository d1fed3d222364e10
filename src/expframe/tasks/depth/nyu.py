"""NYU Depth v2 (Silberman et al., ECCV 2012), as HDF5 files in the layout of FastDepth."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from expframe import InputError
from expframe.data.io.arrays import open_hdf5, size_of_map
from expframe.data.io.paths import list_files
from expframe.data.posed.cameras import Size
from expframe.tasks.depth.depth_files import DepthFiles
from expframe.tasks.depth.metrics import Crop


@dataclass(eq=False, kw_only=True)
class Nyu(DepthFiles):
    """`root/train/**/*.h5` and `root/val/**/*.h5`, each with `rgb` (3, H, W) and `depth` in metres.
    A root without such folders is all for training."""

    crop: Crop = "nyu"

    @property
    def holdout_groups(self) -> list[str]:
        """A scene has folders such as `kitchen_0003a` and `kitchen_0003b`. A lone one is none."""
        scenes = [re.sub(r"(?<=\d)[a-z]$", "", file.parent.name) for file, _ in self._files]
        return scenes if len(set(scenes)) > 1 else [str(file) for file, _ in self._files]

    @property
    def is_test_split(self) -> bool:
        """FastDepth's `val/official` is the published test set."""
        return super().is_test_split or self._files[0][0].parent.name == "official"

    def _find_pairs(self) -> list[tuple[Path, Path]]:
        files = list_files(self._split_folder())
        is_frame = {file: file.suffix.lower() in (".h5", ".hdf5") for file in files}
        self._drop("files that are no HDF5", [file for file in is_frame if not is_frame[file]])
        return [(file, file) for file in is_frame if is_frame[file]]

    def _sizes(self, image_file: Path, depth_file: Path) -> tuple[Size, Size]:
        with open_hdf5(depth_file) as file:
            rgb, depth = file["rgb"], file["depth"]
            if rgb.dtype != np.uint8 or rgb.ndim != 3 or 3 not in (rgb.shape[0], rgb.shape[2]):
                found = f"{image_file}: 'rgb' is {rgb.dtype} {rgb.shape}."
                raise InputError(f"{found} Store bytes (3, H, W).")
            return size_of_map(rgb.shape[len(rgb) == 3 :]), size_of_map(depth.shape)

    def _read_image(self, file: Path) -> Image.Image:
        with open_hdf5(file) as frame:
            rgb = frame["rgb"][()]
        return Image.fromarray(rgb.transpose(1, 2, 0) if len(rgb) == 3 else rgb)

    def _read_map(self, file: Path) -> NDArray[Any]:
        with open_hdf5(file) as frame:
            return np.asarray(frame["depth"])
