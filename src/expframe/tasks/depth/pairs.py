"""Lists that pair each image with its depth file."""

import logging
from pathlib import Path

from pydantic import PositiveFloat

from expframe import InputError
from expframe.data.listings import Split, find_list, listed_file
from expframe.data.lists import read_path_rows
from expframe.problems import reading_on
from expframe.tasks.depth.depth_files import DepthFiles
from expframe.tasks.depth.metrics import Crop

log = logging.getLogger(__name__)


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
        given = {"train": train_file, "val": val_file, "test": test_file}[split]
        file = given or find_list(root, split)
        rows, folders = read_path_rows(file, "image depth"), [root, file.parent]
        measured, pairs = [(where, names) for where, names in rows if names[1] != "None"], []
        for where, (image, depth) in measured:
            with reading_on():
                pairs.append(
                    (listed_file(folders, image, where), listed_file(folders, depth, where))
                )
        self.dropped = {"images without a depth file": (left_out := len(rows) - len(measured))}
        if left_out:
            log.warning("%s: %d lines without depth are left out.", file, left_out)
        if scale is None and any("proj_depth" in depth.parts for _, depth in pairs):
            raise InputError(
                f"{file} lists KITTI's depth, which is not in millimetres. Add dataset.scale=256 "
                "dataset.max_depth=80, or use dataset=kitti_depth."
            )
        super().__init__(pairs, max_depth, crop, scale, focal_baseline)
