"""Lists that pair each image with its depth file."""

from pathlib import Path

from pydantic import PositiveFloat

from expframe import InputError
from expframe.data.io.paths import Split, find_list, given_file
from expframe.data.io.tables import read_file_list
from expframe.tasks.depth.depth_files import DepthFiles
from expframe.tasks.depth.metrics import Crop


class DepthPairs(DepthFiles):
    """`root/train.txt` and `root/val.txt`, with "image depth" on each line. Further fields, such as
    a focal length, are not read. A line whose depth is `None` is left out and counted."""

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        train_file: Path | None = None,
        val_file: Path | None = None,
        test_file: Path | None = None,
        scale: PositiveFloat | None = None,
        focal_baseline: PositiveFloat | None = None,
        max_depth: PositiveFloat = 10,
        crop: Crop = "none",
    ) -> None:
        file = given_file(split, train_file, val_file, test_file) or find_list(root, split)
        rows = read_file_list(root, file, "image depth", optional="depth")
        pairs = [row for row in rows if row]
        self._report_missing_depth(file, len(rows) - len(pairs))
        if scale is None and any("proj_depth" in depth.parts for _, depth in pairs):
            raise InputError(
                f"{file} lists KITTI's depth, which is not in millimetres. Add dataset.scale=256 "
                "dataset.max_depth=80, or use dataset=kitti_depth."
            )
        super().__init__(pairs, max_depth, crop, scale, focal_baseline)
