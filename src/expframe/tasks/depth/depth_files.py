"""What the data sets of depth files share: units, and the checks before training."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from expframe import InputError, Sample
from expframe.data.dataset import evenly_spaced
from expframe.data.io.arrays import read_array
from expframe.data.io.decoding import open_image
from expframe.data.io.paths import FileDataset, fingerprint_files
from expframe.errors import abridge
from expframe.tasks.depth.metrics import Crop
from expframe.tasks.depth.samples import as_depth
from expframe.utils.problems import reading_on

log = logging.getLogger(__name__)


_FILES_CHECKED = 16
_8_BIT_HINT = "8 bits make a picture of depth, not a measurement. Use the 16-bit or float files."


class DepthFiles(FileDataset):
    """Pairs of (image, depth file). A file's values are divided by `scale`, which by default is
    1000 for whole numbers and 1 for floats. With `focal_baseline`, they are disparities."""

    def __init__(
        self,
        pairs: Sequence[Sequence[Path]],
        max_depth: float,
        crop: Crop,
        scale: float | None = None,
        focal_baseline: float | None = None,
    ) -> None:
        self._files, self._max_depth, self._crop = list(pairs), max_depth, crop
        self._scale, self._focal_baseline = scale, focal_baseline
        files = (path for pair in pairs for path in pair)
        self.fingerprint = fingerprint_files(files, scale, focal_baseline)
        if eight_bit := [str(depth) for _, depth in pairs if _is_eight_bit_png(depth)]:
            raise InputError(f"These depth files are 8-bit: {abridge(eight_bit, 5)}. {_8_BIT_HINT}")
        if pairs:
            self._check_range()

    def __getitem__(self, index: int) -> Sample:
        image_file, depth_file = self._files[index]
        image, values = self._read(image_file, depth_file)
        depth = self._in_metres(values, depth_file)
        height, width = depth.shape
        if abs(width / height / (image.width / image.height) - 1) > 0.02:
            raise InputError(
                f"{depth_file} is {width}x{height} and its image {image_file} is "
                f"{image.width}x{image.height}. They must show the same view: check the pairing."
            )
        return {"image": image, "depth": depth, "max_depth": self._max_depth, "crop": self._crop}

    def _report_missing_depth(self, listing: Path | None, count: int) -> None:
        self.dropped = {"images without a depth file": count}
        if count:
            log.warning("%s: %d images have no depth and are left out.", listing, count)

    def _read(self, image_file: Path, depth_file: Path) -> tuple[Image.Image, NDArray[Any]]:
        return open_image(image_file), read_array(depth_file)

    def _in_metres(self, values: NDArray[Any], file: Path) -> torch.Tensor:
        if values.dtype.kind not in "iuf" or values.itemsize == 1:
            raise InputError(f"{file} holds {values.dtype} values. {_8_BIT_HINT}")
        if values.ndim == 3 and values.shape[2] == 3 and (values == values[..., :1]).all():
            values = values[..., 0]  # grey, saved as colour
        scale = self._scale or (1 if values.dtype.kind == "f" else 1000)
        try:
            depth = as_depth(values.astype(np.float32) / np.float32(scale))
        except InputError as error:
            raise InputError(f"{file}: {error} Save it with one channel.") from None
        return as_depth(self._focal_baseline / depth) if self._focal_baseline else depth

    def _check_range(self) -> None:
        """Catches a wrong unit. It would be wrong in every file, so a few of them are enough."""
        indices = evenly_spaced(len(self), _FILES_CHECKED)
        maps = []
        for index in indices:
            with reading_on():
                maps.append(self[index]["depth"])
        measured = torch.cat([torch.empty(0), *(depth[depth > 0] for depth in maps)])
        if len(measured) == 0:
            return
        near, far, median = self._max_depth / 100, self._max_depth, float(measured.median())
        if ((measured < near) | (measured > far)).float().mean() > 0.5:
            raise InputError(
                f"Most depths of {self._files[0][1]} and its like are outside {near:g} to {far:g} "
                f"m: their median reads as {median:.4g} m. Set dataset.scale to the files' units "
                "a metre (1000 for millimetres, 256 for KITTI), or change dataset.max_depth.",
                "dataset.scale",
            )
        log.info("Depth:    a median of %.3g m in %d of %d files", median, len(maps), len(self))


def _is_eight_bit_png(path: Path) -> bool:
    if path.suffix.lower() != ".png":
        return False
    with path.open("rb") as file:
        header = file.read(25)
    return header[12:16] == b"IHDR" and header[24:] < b"\x10"  # the bit depth
