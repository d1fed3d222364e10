"""NYU Depth v2 (Silberman et al., ECCV 2012), as HDF5 files in the layout of FastDepth."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import PositiveFloat

from expframe import InputError
from expframe.data.io.arrays import open_hdf5
from expframe.data.io.paths import Split, has_split_folders, list_files, split_folder
from expframe.tasks.depth.depth_files import DepthFiles
from expframe.tasks.depth.metrics import Crop


class Nyu(DepthFiles):
    """`root/train/**/*.h5` and `root/val/**/*.h5`, each with `rgb` (3, H, W) and `depth` in metres.
    A root without such folders is all for training."""

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        scale: PositiveFloat | None = None,
        max_depth: PositiveFloat = 10,
        crop: Crop = "nyu",
    ) -> None:
        is_whole_root = split == "train" and not has_split_folders(root)
        folder = root if is_whole_root else split_folder(root, split)
        if folder is None:
            raise InputError(
                f"{root} has no '{split}' folder. Add one, validate on a share of the training set "
                "with data.holdout=0.1, or score all of a folder with +dataset.split=train."
            )
        files = [file for file in list_files(folder) if file.suffix.lower() in (".h5", ".hdf5")]
        super().__init__([(file, file) for file in files], max_depth, crop, scale)

    def _read(self, image_file: Path, depth_file: Path) -> tuple[Image.Image, NDArray[Any]]:
        with open_hdf5(depth_file) as file:
            rgb, depth = file["rgb"][()], file["depth"][()]
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or 3 not in (rgb.shape[0], rgb.shape[2]):
            raise InputError(
                f"{image_file}: 'rgb' is {rgb.dtype} {rgb.shape}. Store bytes (3, H, W)."
            )
        return Image.fromarray(rgb.transpose(1, 2, 0) if len(rgb) == 3 else rgb), depth
