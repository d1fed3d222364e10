"""What the data sets of depth files share: units, and the checks before training."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import PositiveFloat
from torch import Tensor

from expframe import InputError, Sample
from expframe.data.io.accounting import FileDataset
from expframe.data.io.arrays import array_size
from expframe.data.io.decoding import open_image, read_cached_array
from expframe.data.io.paths import fingerprint_files
from expframe.data.posed.cameras import Size, has_same_shape
from expframe.errors import abridge
from expframe.tasks.depth.metrics import Crop
from expframe.tasks.depth.samples import NO_SURFACE, LabelFormat, as_depth
from expframe.utils.problems import read_each, reading_on

log = logging.getLogger(__name__)

_8_BIT_HINT = "8 bits make a picture of depth, not a measurement. Use the 16-bit or float files."
_USUAL_SCALES = {1000: "millimetres", 256: "KITTI", 5000: "TUM", 100: "centimetres"}
_MAX_FAR_SHARE = 0.1
_UNIT_GAP = 8  # between the medians of two maps. A centimetre is 10 millimetres.


@dataclass(eq=False, kw_only=True)
class DepthFiles(FileDataset):
    """Pairs of (image, depth file). A file's values are divided by `scale`. Without one they must
    be floats, in metres, and `by_type` also takes whole numbers, as millimetres. With
    `focal_baseline`, they are disparities."""

    scale: PositiveFloat | Literal["by_type"] | None = None
    focal_baseline: PositiveFloat | None = None
    max_depth: PositiveFloat = 10
    crop: Crop = "none"

    def _find_pairs(self) -> Sequence[Sequence[Path]]:
        raise NotImplementedError

    def _read(self) -> None:
        pairs = self._find_pairs()
        stated = None if self.scale == "by_type" else self.scale
        self.fingerprint = fingerprint_files(
            (f for p in pairs for f in p), stated, self.focal_baseline
        )
        if eight_bit := [str(depth) for _, depth in pairs if _is_eight_bit_png(depth)]:
            raise InputError(f"These depth files are 8-bit: {abridge(eight_bit, 5)}. {_8_BIT_HINT}")
        self._files = read_each(self._with_one_view, pairs)
        self._probe_units()

    def _pair_at(self, index: int) -> Sequence[Path]:
        return self._files[index]

    def _probe_units(self) -> None:
        self._usual_medians = (0.0, np.inf)
        if probed := dict(self._probe(self._some_values)):
            self._check_units(probed)

    def __getitem__(self, index: int) -> Sample:
        image_file, depth_file = self._pair_at(index)
        depth = self._in_metres(self._values(depth_file), depth_file)
        if len(measured := (sparse := depth.numpy()[::8, ::8])[sparse > 0]):
            (low, high), median = self._usual_medians, np.sort(measured)[len(measured) // 2]
            if not low / _UNIT_GAP <= median <= high * _UNIT_GAP:
                self._require_accepted(
                    "mixed_units",
                    f"{depth_file} has a median of {median:.3g} m, and the others of its split "
                    f"{low:.3g} to {high:.3g} m. Is it in another unit? Convert it.",
                )
        image = self._read_image(image_file)
        return {"image": image, "depth": depth, "max_depth": self.max_depth, "crop": self.crop}

    def _read_image(self, file: Path) -> Image.Image:
        return open_image(file)

    def _read_map(self, file: Path) -> NDArray[Any]:
        return read_cached_array(file)

    def _sizes(self, image_file: Path, depth_file: Path) -> tuple[Size, Size]:
        return open_image(image_file).size, array_size(depth_file)

    def _with_one_view(self, pair: Sequence[Path]) -> Sequence[Path]:
        image, depth = self._sizes(*pair)
        if not has_same_shape(depth, image):
            height, width = self._values(pair[1]).shape  # it may be no map at all
            raise InputError(
                f"{pair[1]} is {width}x{height} and its image {pair[0]} is {image[0]}x{image[1]}. "
                "They must show the same view: check the pairing."
            )
        return pair

    def _values(self, file: Path) -> NDArray[Any]:
        """As they are stored, with 0 for their type's largest: a sensor's "no reading"."""
        values = self._read_map(file)
        if values.dtype.kind not in "iuf" or values.itemsize == 1:
            raise InputError(f"{file} holds {values.dtype} values. {_8_BIT_HINT}")
        if values.ndim == 3 and 1 in (len(values), values.shape[2]):
            values = values[0] if len(values) == 1 else values[..., 0]
        elif values.shape[2:] == (3,) and np.array_equal(values, values[..., [0] * 3], True):
            values = values[..., 0]  # grey, saved as colour
        if values.ndim != 2:
            raise InputError(f"{file} is {values.shape}. Save it with one channel.")
        limits: Any = np.finfo if values.dtype.kind == "f" else np.iinfo
        limit = min(int(limits(values.dtype).max), NO_SURFACE)
        return values if values.max(initial=0) < limit else np.where(values < limit, values, 0)

    def _scale_of(self, values: NDArray[Any], file: Path) -> float:
        if self.scale is not None and self.scale != "by_type":
            return self.scale
        if values.dtype.kind == "f" or self.scale:
            return 1 if values.dtype.kind == "f" else 1000
        median = np.median(values[values > 0]) if (values > 0).any() else 0
        readings = (f"{median / n:.3g} m with {n} ({name})" for n, name in _USUAL_SCALES.items())
        raise InputError(
            f"{file} holds whole numbers, whose unit is not known. Set dataset.scale to the files' "
            "units a metre. The median would be:\n  " + "\n  ".join(readings),
            "dataset.scale",
        )

    def _in_metres(self, values: NDArray[Any], file: Path) -> Tensor:
        depth = as_depth(values.astype(np.float32) / np.float32(self._scale_of(values, file)))
        return as_depth(self.focal_baseline / depth) if self.focal_baseline else depth

    def _some_values(self, index: int) -> tuple[int, NDArray[Any]] | None:
        values = self._values(self._pair_at(index)[1])
        measured = values[values > 0]
        return (index, measured[None, :: len(measured) // 5000 + 1]) if len(measured) else None

    def _check_units(self, probed: dict[int, NDArray[Any]]) -> None:
        """A wrong unit would be wrong in every file, so a few of them are enough."""
        file, together = self._pair_at(min(probed))[1], np.hstack(list(probed.values()))
        scale, is_whole = self._scale_of(together, file), together.dtype.kind != "f"
        self.label_format = LabelFormat(units_per_metre=scale, is_whole=is_whole)
        if self.focal_baseline:
            self.label_format = LabelFormat(units_per_metre=1, is_whole=False)
        maps = {n: self._in_metres(v, self._pair_at(n)[1]).numpy() for n, v in probed.items()}
        medians = {index: float(np.median(depth)) for index, depth in maps.items()}
        ordered = np.sort(list(medians.values()))
        groups = np.split(ordered, np.flatnonzero(ordered[1:] > ordered[:-1] * _UNIT_GAP) + 1)
        low, high = self._usual_medians = tuple(max(groups, key=len)[[0, -1]])
        read_each(self.__getitem__, (n for n in maps if not low <= medians[n] <= high))

        depths = np.hstack([maps[n] for n in maps if low <= medians[n] <= high])
        median, far_share = float(np.median(depths)), (depths > self.max_depth).mean()
        advice = (
            f"their median reads as {median:.4g} m. Set dataset.scale to the files' units a metre, "
            "or change dataset.max_depth."
        )
        with reading_on():
            if median < (near := self.max_depth / 100):
                problem = f"Most depths of {file} and its like are under {near:g} m"
                raise InputError(f"{problem}: {advice}", "dataset.scale")
            if far_share > _MAX_FAR_SHARE:
                self._require_accepted(
                    "far_depth",
                    f"{far_share:.0%} of the depths of {file} and its like are over "
                    f"{self.max_depth:g} m, and would not be scored: {advice}",
                )
            log.info("Depth:    a median of %.3g m in %d of %d files", median, len(maps), len(self))


def _is_eight_bit_png(path: Path) -> bool:
    if path.suffix.lower() != ".png":
        return False
    with path.open("rb") as file:
        header = file.read(25)
    return header[12:16] == b"IHDR" and header[24:] < b"\x10"  # the bit depth
