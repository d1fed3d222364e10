"""Images with their depth files, paired by a list or by their names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from expframe.data.io.listed import TableDataset
from expframe.data.io.pairing import PairedDataset
from expframe.data.io.paths import PIXEL_SUFFIXES, SPLIT_NAMES, is_image, list_files
from expframe.data.io.tables import Columns
from expframe.tasks.depth.depth_files import DepthFiles


@dataclass(eq=False)
class DepthPairs(DepthFiles, TableDataset, PairedDataset):
    """`root/train.txt` and `root/val.txt`, with "image depth" on each line. Further fields, such as
    a focal length, are not read. A line whose depth is `None` is left out and counted.

    Without any list, the files in folders named `rgb` and `depth` pair by name."""

    _image_folders, _label_folders = ("rgb", "color", "images", "image"), ("depth", "depths")
    _columns = Columns(
        {"image": ["image", "rgb", "color"], "depth": ["depth"]}, 2, may_be_none=True
    )

    def _find_pairs(self) -> Sequence[Sequence[Path]]:
        if not any(map(self._list_of, SPLIT_NAMES)):
            files = list_files(self.root)
            maps = self._under(self._label_folders, files)
            if maps := [file for file in maps if file.suffix.lower() in PIXEL_SUFFIXES]:
                images = self._under(self._image_folders, files)
                images = sorted(set(filter(is_image, images)).difference(maps))
                return self._pair_split(files, images, maps)
        rows = self._read_rows(images=1)
        self._drop("images without a depth file", [row.cells[0] for row in rows if not row.files])
        return [row.files for row in rows if row.files]
